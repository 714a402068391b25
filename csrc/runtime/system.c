#include "runtime/system.h"

#include "codegen/cpu/machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/mman.h>

enum { LONGEST_PATH = 1024, WORTH_HUGE_PAGES = 4 << 20 };

static FILE *open_file(const char *folder, const char *name) {
    char path[2 * LONGEST_PATH];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return fopen(path, "re");
}

/* The first or second number in a file; 0 if it has a word there, or is missing. */
static long read_number(const char *folder, const char *name, int position) {
    char line[64] = "", *rest = line;
    FILE *file = open_file(folder, name);
    if (!file)
        return 0;
    long number = fgets(line, sizeof line, file) ? strtol(line, &rest, 10) : 0;
    fclose(file);
    return position == 0 ? number : strtol(rest, NULL, 10);
}

/* In version 2 of control groups, or else in version 1. */
static long quota_of_group(const char *folder) {
    long quota = read_number(folder, "cpu.max", 0), period = read_number(folder, "cpu.max", 1);
    if (quota == 0) {
        quota = read_number(folder, "cpu.cfs_quota_us", 0);
        period = read_number(folder, "cpu.cfs_period_us", 0);
    }
    return quota > 0 && period > 0 ? (quota - 1) / period + 1 : 0;
}

static long tighter(long first, long second) {
    return first && (!second || first < second) ? first : second;
}

/* Goes up from the group to the mount, which in a container is the container's own group. */
static long quota_along_path(const char *root, const char *controllers, char *group) {
    long quota = 0;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        char folder[2 * LONGEST_PATH - 32];
        *end = '\0';
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controllers, group);
        quota = tighter(quota, quota_of_group(folder));
    }
    return quota;
}

/* The tightest quota of the control groups, rounded up. Each line is `number:controllers:group`,
 * with no controllers in version 2. */
long system_processor_limit(const char *root) {
    FILE *file = open_file(root, "proc/self/cgroup");
    if (!file)
        return 0;
    long quota = 0;
    for (char line[LONGEST_PATH]; fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        if (rest && (!*controllers || strstr(controllers, "cpu")))
            quota = tighter(quota, quota_along_path(root, controllers, strsep(&rest, "\n")));
    }
    fclose(file);
    return quota;
}

long system_l2_bytes(const char *root) {
    return read_number(root, "sys/devices/system/cpu/cpu0/cache/index2/size", 0) * 1024;
}

unsigned system_arm_dot_products(void) {
    unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
    return (first >> 20 & 1 ? DOT_ARM_DOTPROD : 0) | (second >> 13 & 1 ? DOT_ARM_I8MM : 0) |
           (second >> 14 & 1 ? DOT_ARM_BF16 : 0);
}

#elif defined(__APPLE__)
#include <sys/sysctl.h>

/* 0 if there is none. Some have four bytes and some eight, and every Mac is little-endian. */
static long read_setting(const char *name) {
    long number = 0;
    size_t size = sizeof number;
    return sysctlbyname(name, &number, &size, NULL, 0) == 0 ? number : 0;
}

/* A level is a kind of core, the fastest first. Efficiency cores are several times slower, so a
 * short launch would end up waiting for the block that one of them took. */
long system_processor_limit(const char *root) {
    (void)root;
    long cores = 0;
    for (long level = 0; level < read_setting("hw.nperflevels"); level++) {
        char name[64], kind[64] = "";
        snprintf(name, sizeof name, "hw.perflevel%ld.name", level);
        sysctlbyname(name, kind, &(size_t){sizeof kind - 1}, NULL, 0);
        snprintf(name, sizeof name, "hw.perflevel%ld.logicalcpu", level);
        cores += strcmp(kind, "Efficiency") == 0 ? 0 : read_setting(name);
    }
    return cores;
}

long system_l2_bytes(const char *root) {
    (void)root;
    long sharers = read_setting("hw.perflevel0.cpusperl2");
    return sharers ? read_setting("hw.perflevel0.l2cachesize") / sharers : 0;
}

/* Every Mac with an Arm processor has the first. */
unsigned system_arm_dot_products(void) {
    return DOT_ARM_DOTPROD | (read_setting("hw.optional.arm.FEAT_I8MM") ? DOT_ARM_I8MM : 0) |
           (read_setting("hw.optional.arm.FEAT_BF16") ? DOT_ARM_BF16 : 0);
}

#else
long system_processor_limit(const char *root) {
    (void)root;
    return 0;
}

long system_l2_bytes(const char *root) {
    (void)root;
    return 0;
}

unsigned system_arm_dot_products(void) {
    return 0;
}
#endif

#ifdef __linux__
int system_read_affinity(Affinity *affinity) {
    bool is_known = sched_getaffinity(0, sizeof *affinity, affinity) == 0;
    return is_known ? CPU_COUNT(affinity) : (int)sysconf(_SC_NPROCESSORS_ONLN);
}

void system_adopt_affinity(Affinity *own, const Affinity *wanted) {
    if (!CPU_EQUAL(own, wanted) && sched_setaffinity(0, sizeof *wanted, wanted) == 0)
        *own = *wanted;
}

void system_prefer_huge_pages(void *address, size_t bytes) {
    if (bytes < WORTH_HUGE_PAGES)
        return;
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)address % page;
    madvise((char *)address + skipped, (bytes - skipped) / page * page, MADV_HUGEPAGE);
}
#else
int system_read_affinity(Affinity *affinity) {
    return *affinity = (int)sysconf(_SC_NPROCESSORS_ONLN);
}

void system_adopt_affinity(Affinity *own, const Affinity *wanted) {
    *own = *wanted;
}

void system_prefer_huge_pages(void *address, size_t bytes) {
    (void)address, (void)bytes;
}
#endif

/* On macOS, CLOCK_MONOTONIC counts whole microseconds, which is too coarse to time a kernel. */
int64_t system_nanoseconds(void) {
    struct timespec time;
#ifdef CLOCK_UPTIME_RAW
    clock_gettime(CLOCK_UPTIME_RAW, &time);
#else
    clock_gettime(CLOCK_MONOTONIC, &time);
#endif
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}
