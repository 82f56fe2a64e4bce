/* What the daemon sends to a worker, which is a mock here. A worker of an earlier release refuses
 * any setting that it does not know, and any request of a version above 1. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "host/descriptor.h"
#include "host/files.h"
#include "tests/unit/support/temporary.h"
#include "vmm/worker/message.h"
#include "vmm/worker/worker.h"

struct mock {
    struct path socket;
    struct host_listener *listener;
    uv_thread_t thread;
    const char *status, *reply; /* as JSON: its answers to `status` and to any other call */
    json_t *request;            /* the last one */
};

static void mock_serve(void *argument)
{
    struct mock *mock = argument;
    for (uv_file connection; (connection = host_channel_accept(mock->listener)) >= 0;) {
        struct host_files files = {0};
        struct error error;
        json_decref(mock->request);
        mock->request = worker_message_receive(connection, &files, 0, &error);
        const char *call = json_string_value(json_object_get(mock->request, "call"));
        bool is_status = call && strcmp(call, "status") == 0;
        json_t *reply = json_loads(is_status ? mock->status : mock->reply, 0, NULL);
        worker_message_send(connection, reply, NULL, &error);
        json_decref(reply);
        host_files_close(&files);
        descriptor_close(connection);
    }
}

static void mock_start(struct mock *mock, const char *status, const char *reply)
{
    struct path folder;
    char name[64];
    assert_int_equal(uv_os_tmpdir(folder.text, &(size_t){sizeof folder.text}), 0);
    snprintf(name, sizeof name, "berth-mock-worker-%d", (int)uv_os_getpid());
    *mock = (struct mock){path_join(folder.text, name), .status = status, .reply = reply};
    mock->listener = host_channel_listen(mock->socket.text, &(struct error){0});
    assert_non_null(mock->listener);
    assert_int_equal(uv_thread_create(&mock->thread, mock_serve, mock), 0);
}

/* Leaves the socket's name behind, as a worker that dies does. */
static void mock_stop(struct mock *mock)
{
    host_channel_interrupt(mock->listener);
    uv_thread_join(&mock->thread);
    host_channel_unlisten(mock->listener);
}

static void mock_end(struct mock *mock, const char *expected_request)
{
    mock_stop(mock);
    assert_true(file_remove(mock->socket.text, &(struct error){0}));
    char *text = json_dumps(mock->request, JSON_COMPACT);
    for (char *quote = text; (quote = strchr(quote, '"'));)
        *quote = '\'';
    assert_string_equal(text, expected_request);
    free(text);
    json_decref(mock->request);
}

static const char success[] = "{\"result\": {}}";

static void reopening_disks_sends_only_their_layers(void **state)
{
    (void)state;
    static struct machine_config config;
    struct mock mock;
    struct error error;
    machine_config_init(&config);
    config.cpus = 4;
    config.backends.network = true;
    config.disk_count = 1;
    config.disks[0] = (struct machine_disk){"nvme", .cache = true, .layer_count = 1,
                                            .layers = {{temporary_file("", 0), "raw"}}};
    mock_start(&mock, success, success);
    json_decref(worker_reopen_disks(mock.socket.text, &config, &error));
    mock_end(&mock, "{'protocol':1,'call':'restack','arguments':{'config':"
                    "{'disks':[{'layers':[{'file':0,'format':'raw'}]}]}}}");
    descriptor_close(config.disks[0].layers[0].file);
}

static void settings_at_their_default_are_left_out(void **state)
{
    (void)state;
    static const struct machine_backends backends = {
        .network = true,
        .forward_count = 1,
        .forwards = {{.guest_port = 80, .listener = MACHINE_NO_FILE}}};
    static struct machine_config config;
    struct mock mock;
    struct error error;
    mock_start(&mock, success, success);
    json_decref(worker_set_backends(mock.socket.text, &backends, &error));
    mock_end(&mock, "{'protocol':1,'call':'relink','arguments':{'config':"
                    "{'links':{'network':true,'forwards':[{'guest_port':80}]}}}}");

    machine_config_init(&config);
    config.cpus = 0;
    mock_start(&mock, success, success);
    json_decref(worker_start(mock.socket.text, &config, &error));
    mock_end(&mock, "{'protocol':1,'call':'start','arguments':{'config':{'cpus':0}}}");
}

static enum error_code refusal_by(const char *status)
{
    static const struct machine_backends backends;
    struct mock mock;
    struct error error;
    mock_start(&mock, status, "{\"error\": {\"code\": \"invalid_config\", \"message\": \"no\"}}");
    assert_null(worker_set_backends(mock.socket.text, &backends, &error));
    mock_end(&mock, "{'protocol':1,'call':'relink','arguments':{'config':{}}}");
    return error.code;
}

static void an_older_worker_that_refuses_a_setting_is_called_too_old(void **state)
{
    (void)state;
    char current[64];
    snprintf(current, sizeof current, "{\"result\": {\"protocol\": %d}}", WORKER_PROTOCOL);
    assert_int_equal(refusal_by(success), ERR_WORKER_TOO_OLD);
    assert_int_equal(refusal_by(current), ERR_INVALID_CONFIG);
}

static enum error_code failure_of_status(const struct mock *mock)
{
    struct error error;
    assert_null(worker_call(mock->socket.text, "status", NULL, NULL, &error));
    return error.code;
}

static void only_a_socket_with_no_listener_proves_death(void **state)
{
    (void)state;
    struct mock mock;
    mock_start(&mock, "", ""); /* which cannot be sent, so it hangs up */
    assert_int_equal(failure_of_status(&mock), ERR_WORKER_UNREACHABLE);
    mock_stop(&mock);
    json_decref(mock.request);
    assert_int_equal(failure_of_status(&mock), ERR_WORKER_GONE);
    assert_true(file_remove(mock.socket.text, &(struct error){0}));
    assert_int_equal(failure_of_status(&mock), ERR_WORKER_GONE);
}

static void the_host_shows_that_a_process_is_working(void **state)
{
    (void)state;
    struct host_activity first, now;
    assert_true(host_process_activity(uv_os_getpid(), &first));
    uint64_t deadline = uv_hrtime() + UINT64_C(60000000000);
    do
        assert_true(host_process_activity(uv_os_getpid(), &now) && uv_hrtime() < deadline);
    while (now.cpu_ns < first.cpu_ns + 20000000);
    assert_false(now.is_stopped);
    assert_false(host_process_activity(0, &now));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reopening_disks_sends_only_their_layers),
        cmocka_unit_test(settings_at_their_default_are_left_out),
        cmocka_unit_test(an_older_worker_that_refuses_a_setting_is_called_too_old),
        cmocka_unit_test(only_a_socket_with_no_listener_proves_death),
        cmocka_unit_test(the_host_shows_that_a_process_is_working),
    };
    host_channel_ignore_hang_ups();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
