/* All that differs between operating systems. The rest of the core is C11 and POSIX. */
#ifndef TILEWRIGHT_RUNTIME_SYSTEM_H
#define TILEWRIGHT_RUNTIME_SYSTEM_H

#include <stddef.h>
#include <stdint.h>

/* The processors that a thread may use. Only Linux lets a program choose them. */
#ifdef __linux__
#include <sched.h>
typedef cpu_set_t Affinity;
#else
typedef int Affinity;
#endif

/* Reads the calling thread's, and returns how many processors that is. */
int system_read_affinity(Affinity *affinity);

/* Moves the calling thread, whose affinity is `own`. */
void system_adopt_affinity(Affinity *own, const Affinity *wanted);

/* These two give 0 if the system has no answer. `root` goes before every path: it is empty, except
 * in tests. The limit is how many processors are worth keeping busy: those that a container's quota
 * pays for, or a Mac's cores other than its efficiency cores. */
long system_processor_limit(const char *root);
long system_l2_bytes(const char *root); /* one core's share */

/* The DotProducts of an Arm processor, which only the system may ask. */
unsigned system_arm_dot_products(void);

/* For a new allocation. If it is large, its first use then takes far fewer page faults. */
void system_prefer_huge_pages(void *address, size_t bytes);

/* From a monotonic clock. */
int64_t system_nanoseconds(void);

#endif
