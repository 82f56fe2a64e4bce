/* GET /metrics, in Prometheus' text format. It asks no worker, so a stuck one cannot hold it up. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "api/handlers.h"
#include "api/http/server.h"
#include "common/members.h"
#include "common/text.h"
#include "common/version.h"

static void emit(struct request *request, const char *format, ...)
    __attribute__((format(gnu_printf, 2, 3)));

static void emit(struct request *request, const char *format, ...)
{
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    reply_write(request, line, strlen(line));
}

static void family_begin(struct request *request, const char *name, const char *help)
{
    emit(request, "# HELP %s %s.\n# TYPE %s %s\n", name, help, name,
         strstr(name, "_total") ? "counter" : "gauge");
}

static void single_emit(struct request *request, const char *name, const char *help, double value)
{
    family_begin(request, name, help);
    emit(request, "%s %.15g\n", name, value);
}

static void states_emit(struct request *request, json_t *vms)
{
    json_t *counts = json_pack("{si si si si si}", "stopped", 0, "running", 0, "paused", 0, "saved",
                               0, "broken", 0);
    for (size_t i = 0; i < json_array_size(vms); i++) {
        const char *state = text_member(json_array_get(vms, i), "state", "");
        json_object_set_new(counts, state, json_integer(member_number(counts, state) + 1));
    }
    family_begin(request, "berth_vms", "VMs in each state");
    for (void *at = json_object_iter(counts); at; at = json_object_iter_next(counts, at))
        emit(request, "berth_vms{state=\"%s\"} %d\n", json_object_iter_key(at),
             (int)json_integer_value(json_object_iter_value(at)));
    json_decref(counts);
}

/* Names and states need no escaping. */
static void vms_emit(struct request *request, json_t *vms)
{
    static const struct {
        const char *name, *setting, *help;
    } sizes[] = {
        {"berth_vm_cpus", "cpus", "A VM's virtual CPUs"},
        {"berth_vm_memory_bytes", "memory", "A VM's memory, as its guest sees it"},
    };
    family_begin(request, "berth_vm_state", "1 for the state that a VM is in");
    for (size_t i = 0; i < json_array_size(vms); i++) {
        json_t *vm = json_array_get(vms, i);
        emit(request, "berth_vm_state{vm=\"%s\",state=\"%s\"} 1\n", text_member(vm, "name", ""),
             text_member(vm, "state", ""));
    }
    for (size_t k = 0; k < sizeof sizes / sizeof *sizes; k++) {
        family_begin(request, sizes[k].name, sizes[k].help);
        for (size_t i = 0; i < json_array_size(vms); i++) {
            json_t *vm = json_array_get(vms, i);
            emit(request, "%s{vm=\"%s\"} %lld\n", sizes[k].name, text_member(vm, "name", ""),
                 (long long)member_number(vm, sizes[k].setting));
        }
    }
}

static void calls_emit(struct request *request)
{
    struct server *server = request->server;
    family_begin(request, "berth_requests_total", "Calls answered, by route and class of status");
    for (size_t i = 0; i < SERVER_MAX_ROUTES && api_routes[i].method; i++) {
        for (unsigned class = 0; class < STATUS_CLASSES; class ++) {
            uint64_t count = server->replies[i][class];
            if (count)
                emit(request,
                     "berth_requests_total{method=\"%s\",route=\"%s\",status=\"%uxx\"} %llu\n",
                     api_routes[i].method, api_routes[i].path, class + 1,
                     (unsigned long long)count);
        }
    }
    family_begin(request, "berth_request_seconds_total", "Time that those calls took");
    for (size_t i = 0; i < SERVER_MAX_ROUTES && api_routes[i].method; i++) {
        if (server->microseconds[i])
            emit(request, "berth_request_seconds_total{method=\"%s\",route=\"%s\"} %.6f\n",
                 api_routes[i].method, api_routes[i].path, (double)server->microseconds[i] / 1e6);
    }
    single_emit(request, "berth_refusals_total",
                "Clients turned away for their token, or for a limit on connections",
                (double)server->refusals);
}

static void service_emit(struct request *request)
{
    size_t resident = 0;
    uv_resident_set_memory(&resident);
    family_begin(request, "berth_build_info", "The service's version");
    emit(request, "berth_build_info{version=\"" BERTH_VERSION "\"} 1\n");
    single_emit(request, "berth_memory_limit_bytes", "Memory that live VMs may have together",
                (double)request->service->memory_limit);
    single_emit(request, "berth_state_free_bytes", "Free space in the state folder",
                (double)service_free_space(request->service));
    single_emit(request, "process_resident_memory_bytes", "The daemon's own memory",
                (double)resident);
}

bool handle_metrics(struct request *request, struct error *error)
{
    (void)error;
    reply_begin(request, "text/plain; version=0.0.4; charset=utf-8");
    json_t *vms = vms_describe(request->service);
    service_emit(request);
    states_emit(request, vms);
    vms_emit(request, vms);
    calls_emit(request);
    json_decref(vms);
    return true;
}
