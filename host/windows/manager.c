#include "host/manager.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/windows/installed.h"

enum { WAIT_HINT_MS = 30000, CHECKPOINT_MS = 2000 };

/* The manager calls a service's main function without a context. */
static struct {
    int (*serve)(char **flags);
    SERVICE_STATUS_HANDLE handle;
    struct host_manager_calls calls;
    _Atomic DWORD checkpoint;
    _Atomic bool is_ending;
} manager;

bool manager_is_in_charge(void)
{
    return manager.handle != NULL;
}

static void status_report(DWORD state, int exit_code)
{
    bool is_pending = state == SERVICE_START_PENDING || state == SERVICE_STOP_PENDING;
    SERVICE_STATUS status = {
        .dwServiceType = SERVICE_WIN32_OWN_PROCESS,
        .dwCurrentState = state,
        .dwControlsAccepted =
            state == SERVICE_RUNNING ? SERVICE_ACCEPT_STOP | SERVICE_ACCEPT_PRESHUTDOWN : 0,
        .dwWin32ExitCode = exit_code ? ERROR_SERVICE_SPECIFIC_ERROR : 0,
        .dwServiceSpecificExitCode = (DWORD)exit_code,
        .dwCheckPoint = is_pending ? ++manager.checkpoint : 0,
        .dwWaitHint = is_pending ? WAIT_HINT_MS : 0,
    };
    SetServiceStatus(manager.handle, &status);
}

static void save_and_stop(void *unused)
{
    (void)unused;
    uv_thread_t saver;
    if (uv_thread_create(&saver, manager.calls.save, manager.calls.context) != 0)
        manager.calls.save(manager.calls.context);
    else
        while (WaitForSingleObject(saver, CHECKPOINT_MS) == WAIT_TIMEOUT)
            status_report(SERVICE_STOP_PENDING, 0);
    manager.calls.stop(manager.calls.context);
}

/* A plain stop leaves the VMs running, as an upgrade wants. */
static DWORD WINAPI on_control(DWORD control, DWORD event, void *data, void *context)
{
    (void)event, (void)data, (void)context;
    bool saves = control == SERVICE_CONTROL_PRESHUTDOWN || control == SERVICE_CONTROL_SAVE;
    if (!saves && control != SERVICE_CONTROL_STOP)
        return control == SERVICE_CONTROL_INTERROGATE ? NO_ERROR : ERROR_CALL_NOT_IMPLEMENTED;
    if (!manager.calls.stop || atomic_exchange(&manager.is_ending, true))
        return ERROR_SERVICE_CANNOT_ACCEPT_CTRL;
    status_report(SERVICE_STOP_PENDING, 0);
    void (*work)(void *) = saves ? save_and_stop : manager.calls.stop;
    uv_thread_t thread;
    if (uv_thread_create(&thread, work, manager.calls.context) != 0)
        work(manager.calls.context);
    return NO_ERROR;
}

void host_manager_report_ready(const struct host_manager_calls *calls)
{
    manager.calls = *calls;
    if (manager_is_in_charge())
        status_report(SERVICE_RUNNING, 0);
}

void host_manager_report_end(int exit_code)
{
    if (!manager_is_in_charge())
        return;
    event_log_flush();
    event_log_report(exit_code ? EVENTLOG_ERROR_TYPE : EVENTLOG_INFORMATION_TYPE,
                     exit_code ? "berthd: could not start" : "berthd: stopped");
    status_report(SERVICE_STOPPED, exit_code);
}

static void WINAPI service_main(DWORD count, WCHAR **words)
{
    (void)count, (void)words;
    manager.handle = RegisterServiceCtrlHandlerExW(SERVICE_NAME, on_control, NULL);
    if (!manager.handle)
        return;
    status_report(SERVICE_START_PENDING, 0);
    struct path folder = service_state_folder();
    struct error error;
    bool ok = identity_guard(folder.text, &error) && event_log_open(folder.text, &error);
    if (!ok)
        event_log_report(EVENTLOG_ERROR_TYPE, error.message);
    host_manager_report_end(ok ? manager.serve((char *[]){NULL}) : EXIT_FAILURE);
}

static bool dispatch(struct error *error)
{
    SERVICE_TABLE_ENTRYW table[] = {{SERVICE_NAME, service_main}, {0}};
    return StartServiceCtrlDispatcherW(table) ||
           system_failed(error, ERR_USAGE, "run as the service (that takes `sc start Berth`)");
}

static bool install(char **words, struct error *error)
{
    const char *folder = NULL, *user = NULL;
    for (; words[0] && words[1]; words += 2) {
        if (strcmp(words[0], "--state") == 0)
            folder = words[1];
        else if (strcmp(words[0], "--user") == 0)
            user = words[1];
        else
            break;
    }
    return *words ? error_set(error, ERR_USAGE, "install takes --state FOLDER and --user SID")
                  : service_install(folder, user, error);
}

int host_manager_main(char **words, int (*serve)(char **flags))
{
    struct error error;
    manager.serve = serve;
    bool ok;
    if (!*words)
        ok = dispatch(&error);
    else if (strcmp(*words, "install") == 0)
        ok = install(words + 1, &error);
    else if (strcmp(*words, "remove") == 0)
        ok = service_remove(&error);
    else
        ok = error_set(&error, ERR_USAGE, "after " HOST_MANAGER_ROLE " comes install or remove");
    if (!ok) {
        fprintf(stderr, "berthd: %s\n", error.message);
        event_log_report(EVENTLOG_ERROR_TYPE, error.message); /* an installer shows no output */
    }
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
