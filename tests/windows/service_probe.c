/* Does to the installed service what Wine's own tools cannot.
 *
 *   service_probe start | stop | save     and waits until that is done
 *   service_probe account                 prints the account that it is set to run as
 *   service_probe process ID              prints how that process is confined
 *   service_probe suspend | resume ID     tells that process so, through the strict layer */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/windows/installed.h"
#include "tests/windows/strict/strict.h"

static bool state_await(SC_HANDLE service, DWORD wanted)
{
    SERVICE_STATUS status;
    while (QueryServiceStatus(service, &status) && (status.dwCurrentState == SERVICE_STOP_PENDING ||
                                                    status.dwCurrentState == SERVICE_START_PENDING))
        Sleep(20);
    return status.dwCurrentState == wanted;
}

static bool account_print(SC_HANDLE service)
{
    union {
        QUERY_SERVICE_CONFIGA config;
        char room[8192];
    } found;
    return QueryServiceConfigA(service, &found.config, sizeof found, &(DWORD){0}) &&
           puts(found.config.lpServiceStartName) >= 0;
}

static bool process_print(DWORD id)
{
    HANDLE process = OpenProcess(PROCESS_QUERY_INFORMATION, FALSE, id), token, copy;
    BOOL is_in_job, is_admin;
    return process && IsProcessInJob(process, NULL, &is_in_job) &&
           OpenProcessToken(process, TOKEN_QUERY | TOKEN_DUPLICATE, &token) &&
           DuplicateToken(token, SecurityIdentification, &copy) &&
           CheckTokenMembership(copy, sid_parse("BA"), &is_admin) &&
           printf("{\"job\": %d, \"admin\": %d}\n", is_in_job, is_admin) > 0;
}

static bool power_announce(ULONG event, DWORD id)
{
    char pipe[64];
    snprintf(pipe, sizeof pipe, POWER_PIPE_FORMAT, id);
    return CallNamedPipeA(pipe, &event, sizeof event, &event, sizeof event, &(DWORD){0},
                          NMPWAIT_WAIT_FOREVER);
}

static bool command_run(const char *verb, const char *operand)
{
    if (strcmp(verb, "suspend") == 0)
        return operand && power_announce(PBT_APMSUSPEND, strtoul(operand, NULL, 10));
    if (strcmp(verb, "resume") == 0)
        return operand && power_announce(PBT_APMRESUMEAUTOMATIC, strtoul(operand, NULL, 10));
    if (strcmp(verb, "process") == 0)
        return operand && process_print(strtoul(operand, NULL, 10));
    SC_HANDLE service = OpenServiceW(OpenSCManagerW(NULL, NULL, SC_MANAGER_CONNECT), SERVICE_NAME,
                                     SERVICE_ALL_ACCESS);
    if (strcmp(verb, "account") == 0)
        return account_print(service);
    if (strcmp(verb, "start") == 0)
        return StartServiceW(service, 0, NULL) && state_await(service, SERVICE_RUNNING);
    DWORD control = strcmp(verb, "save") == 0 ? SERVICE_CONTROL_SAVE : SERVICE_CONTROL_STOP;
    return ControlService(service, control, &(SERVICE_STATUS){0}) &&
           state_await(service, SERVICE_STOPPED);
}

int main(int count, char **arguments)
{
    struct error error;
    if (count > 1 && command_run(arguments[1], arguments[2]))
        return EXIT_SUCCESS;
    system_failed(&error, ERR_HOST_FAILURE, count > 1 ? arguments[1] : "guess what to do");
    fprintf(stderr, "%s\n", error.message);
    return EXIT_FAILURE;
}
