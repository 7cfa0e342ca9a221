/* This file shows {{ "a race in" if race else "a difference between" }} {{ title }}.
 *
 *   cc {{ flags }} THIS_FILE -lm && ./a.out
 *
 * It ends with status 1 if it has shown that. Written by `loopwright prove`.
 */
#define _GNU_SOURCE 1
#include <fenv.h>
#include <math.h>
#include <omp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>
{% for header in headers %}
#if __has_include(<{{ header }}>)
#include <{{ header }}>
#endif
{% endfor %}

/* The call. Arguments on the command line take the place of these numbers. */
static long long lw_call[] = {
/*CALL*/
};
enum { LW_THREADS, LW_ROUNDS, LW_STYLE, LW_SEED, LW_BELOW, LW_MILLISECONDS, LW_SIZES };

/* Memory with a page on each side that faults. It touches the lower one or else the upper one. */
static char *lw_guarded(size_t bytes, int at_start)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), inner = (bytes + page - 1) / page * page;
    size_t fence = 256 * page;
    char *all = mmap(0, inner + 2 * fence, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (all == MAP_FAILED || (inner && mprotect(all + fence, inner, PROT_READ | PROT_WRITE)))
        _exit(2);
    return all + fence + (at_start && bytes ? 0 : inner - bytes);
}

static void *lw_malloc(size_t bytes)
{
    static int count;
    if (bytes >> 32)
        return 0;
    int is_few = __atomic_add_fetch(&count, 1, __ATOMIC_RELAXED) < 5000;
    return memset(is_few ? lw_guarded((bytes + 15) / 16 * 16, 0) : malloc(bytes), 0x5b, bytes);
}

static void lw_free(void *memory) { (void)memory; }
{% if race %}

/* For each of the two accesses, the threads that have made it since the last barrier. */
static struct { const char *cell; long phase; void *thread; int several; } lw_seen[2][1 << 18];
static long lw_region;
static _Thread_local long lw_own_region, lw_barriers;

static long lw_phase(int passed)
{
    lw_barriers = (lw_own_region == lw_region ? lw_barriers : 0) + passed;
    lw_own_region = lw_region;
    return (lw_region << 24) + lw_barriers;
}

static void *lw_access(const void *first, size_t size, int cells, int which)
{
    long phase = lw_phase(0);
    #pragma omp critical(lw_access)
    for (const char *cell = first; cell < (const char *)first + size * cells; cell += {{ race.bytes }})
        for (int k = 0; k < 2; k++) {
            size_t at = (uintptr_t)cell / {{ race.bytes }} % (1 << 18);
            if (!(which >> k & 1))
                continue;
            __typeof__(&lw_seen[0][0]) own = &lw_seen[k][at], other = &lw_seen[!k][at];
            if (own->cell != cell || own->phase != phase)
                own->cell = cell, own->phase = phase, own->thread = &lw_barriers, own->several = 0;
            own->several |= own->thread != &lw_barriers;
            if (other->cell == cell && other->phase == phase
                && (other->several || other->thread != &lw_barriers)) {
                printf("race: two threads reach one cell of {{ race.array }}, with no barrier between "
                       "them: line {{ race.lines[0] }} {{ race.verbs[0] }} it, and line {{ race.lines[1] }} {{ race.verbs[1] }} it\n");
                fflush(stdout);
                _exit(1);
            }
        }
    return (void *)first;
}
#define LW_CELL(which, ...) (*({ __auto_type lw_at = &(__VA_ARGS__); \
    (__typeof__(lw_at))lw_access(lw_at, sizeof *lw_at, 1, which); }))
#define LW_CELLS(which, cells, ...) lw_access((__VA_ARGS__), {{ race.bytes }}, cells, which)
{% endif %}

{% for text in texts %}
{{ text }}

{% endfor %}
/* The inputs and outputs: copies for the original, the rewrite, and the original rounded upwards. */
static struct lw_block {
    const char *name;
    char kind;
    int bytes, rank;
    long long *shape, first, count;
    char *copy[3];
} lw_blocks[] = {
{% for block in blocks %}
    {"{{ block.label }}", '{{ block.dtype.kind[0] }}', {{ block.dtype.bytes }}, {{ block.rank }}},
{% endfor %}
    {0}
};
#define LW_START(block, run) ((void *)(lw_blocks[block].copy[run] - lw_blocks[block].first * lw_blocks[block].bytes))

static uint64_t lw_state;

static uint64_t lw_random(void)
{
    uint64_t x = (lw_state += 0x9e3779b97f4a7c15u) + (uint64_t)lw_call[LW_SEED] * 0xd1342543de82ef95u;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

static void lw_fill(struct lw_block *block, char *cell)
{
    static const double special[] = {0.0, -0.0, 1, -1, 2, 0.5, -0.0, 0.0, INFINITY, NAN, -INFINITY, 1e30};
    uint64_t bits = lw_random(), style = (uint64_t)lw_call[LW_STYLE];
    double unit = (double)(bits >> 11) / 0x1p53, sign = bits & 1 ? -1 : 1;
    double real = style == 0 ? 0.5 + unit : style == 1 ? sign * (0.25 + unit)
        : style == 2 ? special[bits % 8] : style == 3 ? sign * ldexp(0.5 + unit, (int)(bits >> 1 & 31) - 14)
        : style == 4 ? special[bits % 12] : style == 5 ? -0.0 : sign * 0.0;
    long long whole = block->kind == 'b' ? (long long)(bits & 1)
        : lw_call[LW_BELOW] && style != 3 && style != 5 ? (long long)(bits % (uint64_t)lw_call[LW_BELOW])
        : style == 0 ? (long long)(bits % 97) + 1 : style == 1 ? (long long)(bits % 201) - 100
        : style == 3 ? (long long)bits >> 44 : style == 5 ? (long long)bits : (long long)(bits % 4);
    if (block->kind != 'f')
        memcpy(cell, &whole, (size_t)block->bytes);
    else if (block->bytes == 4)
        *(float *)cell = (float)real;
    else
        *(double *)cell = real;
}

static long double lw_value(struct lw_block *block, int run, long long at)
{
    const char *cell = block->copy[run] + at * block->bytes;
    int spare = 64 - 8 * block->bytes;
    uint64_t bits = 0;
    if (block->kind == 'f')
        return block->bytes == 4 ? *(float *)cell : *(double *)cell;
    memcpy(&bits, cell, (size_t)block->bytes);
    return block->kind == 'i' ? (long double)((int64_t)(bits << spare) >> spare) : (long double)bits;
}

static int lw_differs(struct lw_block *block, long long at, long double largest)
{
    long double old = lw_value(block, 0, at), new = lw_value(block, 1, at);
{% if is_exact %}
    (void)largest;
    return isnan(old) ? !isnan(new) : old != new || !signbit(old) != !signbit(new);
{% else %}
    /* Rounding may differ, so the gap must be far more than rounding upwards brings about. */
    long double noise = fabsl(lw_value(block, 2, at) - old);
    if (block->kind != 'f')
        return noise == 0 && old != new;
    if (!isfinite(old) || !isfinite(noise))
        return 0;
    return !(fabsl(new - old) <= 1000 * noise + (block->bytes == 4 ? 1e-4 : 1e-11) * (1 + largest));
{% endif %}
}

static volatile int lw_running;

static void lw_stop(int signal)
{
    const char *what = signal == SIGPROF ? "hang: the rewrite goes on, long after the original ended\n"
        : signal == SIGILL || signal == SIGTRAP ? "fault: the rewrite leaves an array's bounds, overflows or divides by zero\n"
        : "fault: the rewrite crashes\n";
    if (lw_running == 1 && {{ 0 if race else 1 }})
        _exit(write(1, what, strlen(what)) < 0 ? 2 : 1);
    _exit(signal == SIGPROF ? 3 : 2);
}

/* So that a variable with no value does not happen to be zero. */
static void lw_soil_stack(void)
{
    volatile char room[1 << 18];
    memset((char *)room, 0x5b, sizeof room);
}

static void lw_run(int run)
{
    long long milliseconds = lw_call[LW_MILLISECONDS] * (run == 1 ? 8 : 1);
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {milliseconds / 1000, milliseconds % 1000 * 1000}}, 0);
    omp_set_num_threads(run == 1 ? (int)lw_call[LW_THREADS] : 1);
    lw_running = run;
    lw_soil_stack();
    if (run == 1) {
        {{ calls[1] | join("\n        ") }}
    } else {
        {{ calls[0] | join("\n        ") }}
    }
    lw_running = 0;
    setitimer(ITIMER_PROF, &(struct itimerval){0}, 0);
}

static int lw_shows_difference(void)
{
    lw_state = 0;
    long long *next = lw_call + LW_SIZES + {{ sizes | length }};
    for (struct lw_block *block = lw_blocks; block->name; block++) {
        block->first = *next++, block->count = *next++, block->shape = next - 1;
        next += block->rank > 1 ? block->rank - 1 : 0;
        size_t bytes = (size_t)(block->count * block->bytes);
        for (int run = 0; run < {{ 2 if is_exact else 3 }} && !block->copy[run]; run++)
            block->copy[run] = lw_guarded(bytes, (int)(lw_call[LW_SEED] & 1));
        for (long long at = 0; at < block->count; at++)
            lw_fill(block, block->copy[0] + at * block->bytes);
        for (int run = 1; run < {{ 2 if is_exact else 3 }}; run++)
            memcpy(block->copy[run], block->copy[0], bytes);
    }
    lw_run(0);
{% if not is_exact %}
    fesetround(FE_UPWARD);
    lw_run(2);
    fesetround(FE_TONEAREST);
{% endif %}
    lw_run(1);

    for (struct lw_block *block = lw_blocks; block->name && {{ 0 if race else 1 }}; block++) {
        long double largest = 0;
        if (!memcmp(block->copy[0], block->copy[1], (size_t)(block->count * block->bytes)))
            continue;
        for (long long at = 0; at < block->count; at++)
            if (isfinite(lw_value(block, 0, at)))
                largest = fmaxl(largest, fabsl(lw_value(block, 0, at)));
        for (long long at = 0; at < block->count; at++)
            if (lw_differs(block, at, largest)) {
                printf("value: %s", block->name);
                for (int k = 0; k < block->rank; k++) {
                    long long index = at + block->first;
                    for (int inner = k + 1; inner < block->rank; inner++)
                        index /= block->shape[inner] > 0 ? block->shape[inner] : 1;
                    printf("[%lld]", k && block->shape[k] > 0 ? index % block->shape[k] : index);
                }
                int digits = block->kind != 'f' ? 20 : block->bytes == 4 ? 9 : 17;
                printf(" is %.*Lg after the original, and %.*Lg after the rewrite\n",
                       digits, lw_value(block, 0, at), digits, lw_value(block, 1, at));
                return 1;
            }
    }
    return 0;
}

int main(int count, char **words)
{
    for (int k = 1; k < count && k <= (int)(sizeof lw_call / sizeof *lw_call); k++)
        lw_call[k - 1] = strtoll(words[k], 0, 10);
    struct rlimit stack;
    getrlimit(RLIMIT_STACK, &stack);
    stack.rlim_cur = stack.rlim_max < 1 << 30 ? stack.rlim_max : 1 << 30;
    setrlimit(RLIMIT_STACK, &stack);
    int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE, SIGABRT, SIGPROF};
    for (int k = 0; k < 7; k++)
        signal(signals[k], lw_stop);

    /* What threads do may depend on their timing. */
    for (int round = 0; round < lw_call[LW_ROUNDS]; round++)
        if (lw_shows_difference())
            return 1;
    return 0;
}
