/* The happens-before relation.
 *
 * Within a cluster it is kept in vector clocks. Between clusters a vector clock would grow with the
 * grid, so releases and acquires only extend a graph of sets of releases. The graph is searched
 * when two accesses really conflict. */
#include "sim/execute/machine.h"

/* Past this the graph stops growing, and all that atomics might have ordered counts as ordered. */
enum { MOST_NODES = 1 << 25 };

#define IS_RELEASE UINT32_MAX

/* The union of two older nodes, or a single release if `left` is IS_RELEASE. */
typedef struct {
    uint32_t left, right, visit;
} OrderNode;

typedef struct Release {
    uint32_t serial, node;
    bool is_block_scoped;
    int agent_count;
    const uint32_t *seen;           /* the releasing warp's vector clock */
    const struct Release *previous; /* by the same block */
} Release;

typedef struct {
    const void *place;
    ReleaseSet releases;
    uint32_t serial; /* of the block that wrote last */
} Publication;

typedef struct {
    ReleaseSet acquired;
    uint32_t accessing_block, serial, agent, clock;
} OrderQuery;

struct Ordering {
    LIST_OF(OrderNode) nodes;
    Table latest_releases; /* by block */
    Table publications;
    LIST_OF(ReleaseSet) to_visit;
    uint32_t visits, oldest_marked;
    ReleaseSet marked_set;
    OrderQuery latest_confirmed;
};

Ordering *sim_ordering_create(Context *context) {
    Ordering *ordering = NEW(context, Ordering);
    LIST_APPEND(context, &ordering->nodes, (OrderNode){0});
    return ordering;
}

uint32_t sim_ordering_age(const SimGrid *grid) {
    return grid->ordering->nodes.count;
}

static ReleaseSet add_node(SimGrid *grid, uint32_t left, uint32_t right) {
    if (grid->ordering->nodes.count < MOST_NODES)
        LIST_APPEND(grid->context, &grid->ordering->nodes, (OrderNode){left, right, 0});
    return grid->ordering->nodes.count - 1;
}

static ReleaseSet unite(SimGrid *grid, ReleaseSet a, ReleaseSet b) {
    ReleaseSet older = MINIMUM(a, b), newer = MAXIMUM(a, b);
    const OrderNode *node = &grid->ordering->nodes.items[newer];
    bool is_included = node->left != IS_RELEASE && (node->left == older || node->right == older);
    return !older || older == newer || is_included ? newer : add_node(grid, older, newer);
}

/* Marks every node of `set` that is no older than `oldest`. Nodes refer only to older nodes. */
static void mark_members(SimGrid *grid, ReleaseSet set, uint32_t oldest) {
    Ordering *ordering = grid->ordering;
    uint32_t visit = ++ordering->visits;
    ordering->marked_set = set;
    ordering->oldest_marked = oldest;
    LIST_APPEND(grid->context, &ordering->to_visit, set);
    while (ordering->to_visit.count) {
        ReleaseSet next = ordering->to_visit.items[--ordering->to_visit.count];
        OrderNode *node = &ordering->nodes.items[next];
        if (next < oldest || node->visit == visit)
            continue;
        node->visit = visit;
        if (node->left != IS_RELEASE) {
            LIST_APPEND(grid->context, &ordering->to_visit, node->left);
            LIST_APPEND(grid->context, &ordering->to_visit, node->right);
        }
    }
}

/* The marks are kept for the next query, and reach twice as far back as this one needs. So a warp
 * that reads the results of every block searches the graph a few times, not once for each. */
static bool set_contains(SimGrid *grid, ReleaseSet set, uint32_t node) {
    Ordering *ordering = grid->ordering;
    if (node > set)
        return false;
    if (set != ordering->marked_set || node < ordering->oldest_marked)
        mark_members(grid, set, node - MINIMUM(set - node, node - 1));
    return ordering->nodes.items[node].visit == ordering->visits;
}

static bool is_of_block(const void *release, const void *serial) {
    return ((const Release *)release)->serial == *(const uint32_t *)serial;
}

static const Release *latest_release(const Ordering *ordering, uint32_t serial) {
    return table_find(&ordering->latest_releases, hash_word(0, serial), is_of_block, &serial);
}

static bool release_covers(const Release *release, const OrderQuery *query) {
    return (int)query->agent < release->agent_count &&
           release->seen[query->agent] >= query->clock &&
           (!release->is_block_scoped || query->accessing_block == release->serial);
}

/* Looks for a release that the block made after the access, and that has been acquired. */
static bool search(SimGrid *grid, const OrderQuery *query, uint32_t age) {
    for (const Release *release = latest_release(grid->ordering, query->serial);
         release && release->node >= age; release = release->previous)
        if (release_covers(release, query) && set_contains(grid, query->acquired, release->node))
            return true;
    return false;
}

bool sim_follows_by_atomics(const Accessor *accessor, uint32_t serial, const SimAccess *earlier,
                            uint32_t age) {
    const SimCluster *cluster = accessor->warp->cluster;
    Ordering *ordering = cluster->grid->ordering;
    OrderQuery query = {accessor->clocks->acquired, cluster->serial, serial, earlier->agent,
                        earlier->clock};
    if (!query.acquired)
        return false;
    if (ordering->nodes.count >= MOST_NODES ||
        memcmp(&query, &ordering->latest_confirmed, sizeof query) == 0)
        return true;
    if (!search(cluster->grid, &query, age))
        return false;
    ordering->latest_confirmed = query;
    return true;
}

/* ---- Within a cluster ---- */

void sim_join(const SimCluster *cluster, VectorClock *into, const VectorClock *from) {
    for (int agent = 0; agent < cluster->agent_count; agent++)
        into->seen[agent] = MAXIMUM(into->seen[agent], from->seen[agent]);
    for (int warp = 0; warp < cluster->grid->warp_count; warp++) {
        into->fenced_shared[warp] = MAXIMUM(into->fenced_shared[warp], from->fenced_shared[warp]);
        into->fenced_global[warp] = MAXIMUM(into->fenced_global[warp], from->fenced_global[warp]);
    }
    into->acquired = unite(cluster->grid, into->acquired, from->acquired);
    into->follows_grid_wait |= from->follows_grid_wait;
}

void sim_release(Warp *warp, VectorClock *into) {
    if (into)
        sim_join(warp->cluster, into, &warp->clocks);
    warp->clocks.seen[warp->index]++;
}

/* ---- Through memory ---- */

static ReleaseSet release_to_memory(Warp *warp) {
    const SimCluster *cluster = warp->cluster;
    SimGrid *grid = cluster->grid;
    Ordering *ordering = grid->ordering;
    if (ordering->nodes.count >= MOST_NODES)
        return MOST_NODES - 1;
    const uint32_t *seen =
        context_copy(grid->context, warp->clocks.seen, cluster->agent_count, sizeof *seen);
    Release *release = NEW(grid->context, Release);
    *release = (Release){.serial = cluster->serial,
                         .node = add_node(grid, IS_RELEASE, 0),
                         .is_block_scoped = warp->instruction->modifiers.is_block_scoped,
                         .agent_count = cluster->agent_count,
                         .seen = seen,
                         .previous = latest_release(ordering, cluster->serial)};
    table_put(grid->context, &ordering->latest_releases, hash_word(0, cluster->serial), is_of_block,
              &cluster->serial, release);
    sim_release(warp, NULL);
    return unite(grid, warp->clocks.acquired, release->node);
}

ReleaseSet sim_releases_to_publish(Warp *warp, int order) {
    ReleaseSet released = order & ORDER_RELEASE ? release_to_memory(warp) : 0;
    return unite(warp->cluster->grid, released, warp->released_by_fence);
}

static bool is_at(const void *item, const void *place) {
    return ((const Publication *)item)->place == place;
}

static Publication *find_publication(const Ordering *ordering, const void *place) {
    return table_find(&ordering->publications, hash_word(0, (uintptr_t)place), is_at, place);
}

/* The storage of shared memory is reused by later blocks, which must inherit nothing in it. */
static ReleaseSet releases_at(const SimCluster *cluster, const Publication *publication) {
    const SimGrid *grid = cluster->grid;
    bool is_shared = (uintptr_t)publication->place - (uintptr_t)cluster->shared <
                     (size_t)grid->module->cluster_blocks * grid->shared_stride;
    return is_shared && publication->serial != cluster->serial ? 0 : publication->releases;
}

void sim_publish(Warp *warp, const void *place, ReleaseSet releases, bool keeps_earlier) {
    SimGrid *grid = warp->cluster->grid;
    Publication *publication = find_publication(grid->ordering, place);
    if (!publication && !releases)
        return;
    if (!publication) {
        publication = NEW(grid->context, Publication);
        publication->place = place;
        table_put(grid->context, &grid->ordering->publications, hash_word(0, (uintptr_t)place),
                  is_at, place, publication);
    }
    publication->releases =
        unite(grid, keeps_earlier ? releases_at(warp->cluster, publication) : 0, releases);
    publication->serial = warp->cluster->serial;
}

void sim_observe(Warp *warp, const void *place, int order) {
    SimGrid *grid = warp->cluster->grid;
    const Publication *publication = find_publication(grid->ordering, place);
    bool is_own = publication && publication->serial == warp->cluster->serial;
    if (!publication || (!is_own && warp->instruction->modifiers.is_block_scoped))
        return;
    ReleaseSet *set = order & ORDER_ACQUIRE ? &warp->clocks.acquired
                      : is_own              ? &warp->awaiting_block_fence
                                            : &warp->awaiting_fence;
    *set = unite(grid, *set, releases_at(warp->cluster, publication));
}

/* ---- Fences ---- */

static void execute_fence(Warp *warp, const SimInstruction *instruction) {
    SimGrid *grid = warp->cluster->grid;
    int order =
        instruction->modifiers.order ? instruction->modifiers.order : ORDER_ACQUIRE | ORDER_RELEASE;
    ReleaseSet *acquired = &warp->clocks.acquired;
    if (order & ORDER_ACQUIRE)
        *acquired = unite(grid, *acquired, warp->awaiting_block_fence);
    if (order & ORDER_ACQUIRE && !instruction->modifiers.is_block_scoped)
        *acquired = unite(grid, *acquired, warp->awaiting_fence);
    if (order & ORDER_RELEASE)
        warp->released_by_fence = sim_releases_to_publish(warp, order);
}

/* It may come before the barrier that leads to the asynchronous operation, or after it. */
static void execute_proxy_fence(Warp *warp, const SimInstruction *instruction) {
    Space space = instruction->modifiers.space;
    for (int other = 0; other < warp->cluster->grid->warp_count; other++) {
        if (space != SPACE_GLOBAL)
            warp->clocks.fenced_shared[other] = warp->clocks.seen[other];
        if (space != SPACE_SHARED)
            warp->clocks.fenced_global[other] = warp->clocks.seen[other];
    }
    sim_release(warp, NULL);
}

const Form SIM_FENCE_FORMS[] = {
    FORM("membar cta|gl|sys", "", execute_fence),
    FORM("fence sc|acq_rel? cta|cluster|gpu|sys", "", execute_fence),
    FORM("fence acquire|release cta|cluster|gpu|sys", "", execute_fence, 0, 90, 86),
    FORM("fence proxy async global|shared::cta|shared::cluster?", "", execute_proxy_fence, 0, 90,
         80),
    {0},
};
