#include "vmm/vcpus.h"

#include <stdlib.h>

#include "host/event.h"

struct vcpu {
    struct vcpus *vcpus;
    unsigned index;
    uv_thread_t thread;
};

struct vcpus {
    struct engine *engine;
    vcpus_stopped *stopped;
    void *context;

    uv_mutex_t lock;
    uv_cond_t changed;
    bool wanted, held, ending;
    unsigned running;
    uint64_t stopped_at, longest_stop; /* the first is 0 while all of them run */

    unsigned count;
    struct vcpu list[ENGINE_MAX_CPUS];
};

static void vcpu_run(struct vcpu *vcpu)
{
    struct vcpus *vcpus = vcpu->vcpus;
    struct error error = {0};
    enum engine_stop stop = vcpus->engine->ops->run(vcpus->engine, vcpu->index, &error);
    if (stop != ENGINE_KICKED) {
        vcpus_ask_to_park(vcpus);
        vcpus->stopped(vcpus->context, vcpu->index, stop, &error);
    }
}

static void stop_measure(struct vcpus *vcpus)
{
    uint64_t stop = vcpus->stopped_at ? uv_hrtime() - vcpus->stopped_at : 0;
    if (stop > vcpus->longest_stop)
        vcpus->longest_stop = stop;
}

static void vcpu_thread(void *argument)
{
    struct vcpu *vcpu = argument;
    struct vcpus *vcpus = vcpu->vcpus;
    host_thread_want_precise_timers();
    uv_mutex_lock(&vcpus->lock);
    while (!vcpus->ending) {
        if (!vcpus->wanted || vcpus->held) {
            uv_cond_wait(&vcpus->changed, &vcpus->lock);
            continue;
        }
        if (++vcpus->running == vcpus->count) {
            stop_measure(vcpus);
            vcpus->stopped_at = 0;
            uv_cond_broadcast(&vcpus->changed);
        }
        uv_mutex_unlock(&vcpus->lock);
        vcpu_run(vcpu);
        uv_mutex_lock(&vcpus->lock);
        if (--vcpus->running == 0)
            uv_cond_broadcast(&vcpus->changed);
    }
    uv_mutex_unlock(&vcpus->lock);
}

struct vcpus *vcpus_create(struct engine *engine, unsigned count, vcpus_stopped *stopped,
                           void *context, struct error *error)
{
    struct vcpus *vcpus = malloc(sizeof *vcpus);
    if (vcpus)
        *vcpus = (struct vcpus){.engine = engine, .stopped = stopped, .context = context};
    if (!vcpus || uv_mutex_init(&vcpus->lock) != 0 || uv_cond_init(&vcpus->changed) != 0) {
        free(vcpus);
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    for (; vcpus->count < count; vcpus->count++) {
        struct vcpu *vcpu = &vcpus->list[vcpus->count];
        *vcpu = (struct vcpu){.vcpus = vcpus, .index = vcpus->count};
        int result = uv_thread_create(&vcpu->thread, vcpu_thread, vcpu);
        if (result != 0) {
            error_set(error, ERR_OUT_OF_RESOURCES, "the host cannot start a thread for vCPU %u: %s",
                      vcpu->index, uv_strerror(result));
            vcpus_destroy(vcpus);
            return NULL;
        }
    }
    return vcpus;
}

static void flag_raise(struct vcpus *vcpus, bool *flag)
{
    uv_mutex_lock(&vcpus->lock);
    *flag = true;
    uv_cond_broadcast(&vcpus->changed);
    uv_mutex_unlock(&vcpus->lock);
}

void vcpus_destroy(struct vcpus *vcpus)
{
    if (!vcpus)
        return;
    flag_raise(vcpus, &vcpus->ending);
    for (unsigned i = 0; i < vcpus->count; i++)
        uv_thread_join(&vcpus->list[i].thread);
    uv_cond_destroy(&vcpus->changed);
    uv_mutex_destroy(&vcpus->lock);
    free(vcpus);
}

void vcpus_run(struct vcpus *vcpus)
{
    flag_raise(vcpus, &vcpus->wanted);
}

static void kick_all(struct vcpus *vcpus)
{
    if (!vcpus->stopped_at)
        vcpus->stopped_at = uv_hrtime();
    for (unsigned i = 0; vcpus->wanted && !vcpus->held && i < vcpus->count; i++)
        vcpus->engine->ops->kick(vcpus->engine, i);
}

void vcpus_hold(struct vcpus *vcpus, uint64_t duration_ns)
{
    uint64_t end = uv_hrtime() + duration_ns;
    uv_mutex_lock(&vcpus->lock);
    kick_all(vcpus);
    vcpus->held = true;
    for (uint64_t now; vcpus->wanted && (now = uv_hrtime()) < end;)
        (void)uv_cond_timedwait(&vcpus->changed, &vcpus->lock, end - now);
    vcpus->held = false;
    uv_cond_broadcast(&vcpus->changed);
    while (vcpus->wanted && vcpus->running < vcpus->count)
        uv_cond_wait(&vcpus->changed, &vcpus->lock);
    uv_mutex_unlock(&vcpus->lock);
}

uint64_t vcpus_longest_stop(struct vcpus *vcpus)
{
    uv_mutex_lock(&vcpus->lock);
    stop_measure(vcpus);
    uint64_t longest = vcpus->longest_stop;
    vcpus->longest_stop = 0;
    if (vcpus->stopped_at)
        vcpus->stopped_at = uv_hrtime();
    uv_mutex_unlock(&vcpus->lock);
    return longest;
}

void vcpus_ask_to_park(struct vcpus *vcpus)
{
    uv_mutex_lock(&vcpus->lock);
    kick_all(vcpus);
    vcpus->wanted = false;
    uv_cond_broadcast(&vcpus->changed);
    uv_mutex_unlock(&vcpus->lock);
}

void vcpus_park(struct vcpus *vcpus)
{
    vcpus_ask_to_park(vcpus);
    uv_mutex_lock(&vcpus->lock);
    while (vcpus->running > 0)
        uv_cond_wait(&vcpus->changed, &vcpus->lock);
    uv_mutex_unlock(&vcpus->lock);
}
