#include "host/whp.h"

bool host_whp_load(struct host_whp *api, struct error *error)
{
    /* Never from the working folder or the PATH. It stays loaded. */
    HMODULE library = LoadLibraryExW(L"WinHvPlatform.dll", NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    if (!library)
        return error_set(
            error, ERR_ENGINE_UNAVAILABLE,
            "the Windows Hypervisor Platform is not installed; as an administrator, run "
            "`dism /online /enable-feature /featurename:HypervisorPlatform` and restart");
    const char *missing = NULL;
#define FIND(name)                                                                                 \
    api->name = (void *)GetProcAddress(library, "WHv" #name);                                      \
    missing = api->name ? missing : "WHv" #name;
    HOST_WHP_FUNCTIONS(FIND)
    return !missing ||
           error_set(error, ERR_ENGINE_UNAVAILABLE,
                     "the Windows Hypervisor Platform here lacks %s; Berth needs that of "
                     "Windows 11 or Windows Server 2022",
                     missing);
}

uint64_t host_whp_region(const uint8_t *start, uint64_t most, bool *is_view)
{
    MEMORY_BASIC_INFORMATION region;
    bool known = VirtualQuery(start, &region, sizeof region);
    *is_view = !known || region.Type == MEM_MAPPED;
    return known && region.RegionSize < most ? region.RegionSize : most;
}

bool host_whp_bells_open(struct host_whp_bells *bells, struct error *error)
{
    for (unsigned i = 0; i < HOST_WHP_BELLS; i++) {
        bells->events[i] = CreateEventW(NULL, FALSE, FALSE, NULL);
        if (!bells->events[i])
            return error_set(error, ERR_OUT_OF_RESOURCES,
                             "cannot create an event: Windows error %lu", GetLastError());
    }
    return true;
}

void host_whp_bells_close(struct host_whp_bells *bells)
{
    for (unsigned i = 0; i < HOST_WHP_BELLS && bells->events[i]; i++)
        CloseHandle(bells->events[i]);
}

void host_whp_bell_ring(struct host_whp_bells *bells, unsigned number)
{
    SetEvent(bells->events[number]);
}

/* A wait favours the first of its events, so the one that rang last goes to the end. */
unsigned host_whp_bell_wait(struct host_whp_bells *bells)
{
    HANDLE order[HOST_WHP_BELLS];
    unsigned first = bells->last_rung + 1;
    for (unsigned i = 0; i < HOST_WHP_BELLS; i++)
        order[i] = bells->events[(first + i) % HOST_WHP_BELLS];
    DWORD place = WaitForMultipleObjects(HOST_WHP_BELLS, order, FALSE, INFINITE) - WAIT_OBJECT_0;
    bells->last_rung = (first + place) % HOST_WHP_BELLS;
    return bells->last_rung;
}
