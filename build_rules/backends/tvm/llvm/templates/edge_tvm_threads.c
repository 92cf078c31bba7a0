/* The threads that run the kernels' parallel loops. Copied here by doit-edge: do not edit.
 *
 * A loop is cut into several tasks for each thread, and a thread takes the next one as soon as it is free. So on a chip
 * with big and little cores the big ones take more, and do not wait for the little ones to finish an equal share.
 */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "edge.h"

#define TASKS_PER_THREAD 8
#define POLLS_BEFORE_SLEEP 512 /* Enough to bridge the gap between two layers. */

/* Source: TVMParallelGroupEnv and FTVMParallelLambda in TVM's include/tvm/runtime/c_backend_api.h. */
typedef struct {
    void *sync_handle;
    int32_t task_count;
} Group;
typedef int (*Task)(int index, Group *group, void *closure);

/* The loop that is running. It cannot change while a task is unfinished, so whoever has claimed one may read it. */
static struct {
    Task task;
    void *closure;
    Group group;
} loop;
static atomic_int unclaimed, unfinished, failures, sleepers;

static pthread_once_t started = PTHREAD_ONCE_INIT;
static pthread_mutex_t in_use = PTHREAD_MUTEX_INITIALIZER, bed = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t alarm_clock = PTHREAD_COND_INITIALIZER;
static int helpers;

/* Returns whether there was a task. */
static int run_a_task(void)
{
    int left = atomic_load(&unclaimed);
    while (left > 0) {
        if (atomic_compare_exchange_weak(&unclaimed, &left, left - 1)) {
            atomic_fetch_or(&failures, loop.task(loop.group.task_count - left, &loop.group, loop.closure));
            atomic_fetch_sub(&unfinished, 1);
            return 1;
        }
    }
    return 0;
}

static void *help(void *unused)
{
    for (int polls = 0;; ++polls) {
        if (run_a_task()) {
            polls = 0;
        } else if (polls < POLLS_BEFORE_SLEEP) {
            sched_yield();
        } else {
            pthread_mutex_lock(&bed);
            atomic_fetch_add(&sleepers, 1);
            while (atomic_load(&unclaimed) == 0) {
                pthread_cond_wait(&alarm_clock, &bed);
            }
            atomic_fetch_sub(&sleepers, 1);
            pthread_mutex_unlock(&bed);
            polls = 0;
        }
    }
    return unused;
}

/* A forked child has none of its parent's threads. */
static void forget_helpers(void)
{
    helpers = 0;
}

static void start_helpers(void)
{
    sigset_t all, before; /* The app's signals stay with the app's threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (const int wanted = edge_threads() - 1; helpers < wanted; ++helpers) {
        pthread_t thread;
        const int error = pthread_create(&thread, NULL, help, NULL);
        if (error != 0) {
            fprintf(stderr, "running on %d of %d threads: %s\n", helpers + 1, wanted + 1, strerror(error));
            break;
        }
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_atfork(NULL, NULL, forget_helpers);
}

static int launch(Task task, void *closure, int unused_task_count)
{
    (void)unused_task_count;
    pthread_once(&started, start_helpers);
    /* The helpers may be busy with a model that another thread of the app is running. */
    if (helpers == 0 || pthread_mutex_trylock(&in_use) != 0) {
        Group alone = {NULL, 1};
        return task(0, &alone, closure);
    }

    loop.task = task;
    loop.closure = closure;
    loop.group.task_count = (helpers + 1) * TASKS_PER_THREAD;
    atomic_store(&failures, 0);
    atomic_store(&unfinished, loop.group.task_count);
    atomic_store(&unclaimed, loop.group.task_count);
    if (atomic_load(&sleepers) > 0) {
        pthread_mutex_lock(&bed);
        pthread_cond_broadcast(&alarm_clock);
        pthread_mutex_unlock(&bed);
    }
    while (atomic_load(&unfinished) > 0) {
        if (!run_a_task()) {
            sched_yield();
        }
    }
    const int failed = atomic_load(&failures);
    pthread_mutex_unlock(&in_use);
    return failed;
}

/* TVM's objects start a parallel loop through this pointer, which they define weakly, as NULL. */
int (*__TVMBackendParallelLaunch)(Task, void *, int) = launch;

/* A kernel in C, which can do any span of its turns: the first, and their number. */
typedef struct {
    void (*task)(void *const *arguments, const int32_t *span);
    void *const *arguments;
    int32_t turns, grain;
} Kernel;

static int run_span(int index, Group *group, void *closure)
{
    const Kernel *kernel = closure;
    const int64_t grains = (kernel->turns + kernel->grain - 1) / kernel->grain;
    const int32_t first = (int32_t)(grains * index / group->task_count) * kernel->grain;
    const int32_t end = (int32_t)(grains * (index + 1) / group->task_count) * kernel->grain;
    if (first < end) {
        const int32_t span[] = {first, (end < kernel->turns ? end : kernel->turns) - first};
        kernel->task(kernel->arguments, span);
    }
    return 0;
}

void edge_tvm_share(void (*task)(void *const *, const int32_t *), void *const *arguments, int32_t turns, int32_t grain)
{
    launch(run_span, &(Kernel){task, arguments, turns, grain}, 0);
}
