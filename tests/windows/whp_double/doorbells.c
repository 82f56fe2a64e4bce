/* Notification ports of the doorbell kind. */
#include "tests/windows/whp_double/double.h"

static bool match_is_valid(const WHV_DOORBELL_MATCH_DATA *match)
{
    UINT32 length = match->Length;
    bool length_valid = match->MatchOnLength ? length && length <= 8 && !(length & (length - 1))
                                             : !length && !match->MatchOnValue;
    return !match->Reserved && length_valid && (match->MatchOnValue || !match->Value) &&
           match->GuestAddress % X86_PAGE_SIZE + length <= X86_PAGE_SIZE;
}

static bool matches_conflict(const WHV_DOORBELL_MATCH_DATA *a, const WHV_DOORBELL_MATCH_DATA *b)
{
    return a->GuestAddress == b->GuestAddress &&
           (!a->MatchOnValue || !b->MatchOnValue || a->Length != b->Length || a->Value == b->Value);
}

HRESULT WINAPI WHvCreateNotificationPort(WHV_PARTITION_HANDLE handle,
                                         const WHV_NOTIFICATION_PORT_PARAMETERS *parameters,
                                         HANDLE event, WHV_NOTIFICATION_PORT_HANDLE *port_handle)
{
    struct partition *partition = handle;
    REQUIRE_SET_UP(partition);
    REQUIRE(parameters->NotificationPortType == WHvNotificationPortTypeDoorbell &&
                !parameters->Reserved && match_is_valid(&parameters->Doorbell),
            E_INVALIDARG, "not a valid doorbell");
    struct port *port = NULL;
    bool conflicts = false;
    AcquireSRWLockExclusive(&partition->ports_lock);
    for (struct port *other = partition->ports + MAX_PORTS; other-- > partition->ports;) {
        if (other->event)
            conflicts |= matches_conflict(&other->match, &parameters->Doorbell);
        else
            port = other;
    }
    bool made = port && !conflicts &&
                DuplicateHandle(GetCurrentProcess(), event, GetCurrentProcess(), &port->event, 0,
                                FALSE, DUPLICATE_SAME_ACCESS);
    if (made)
        port->match = parameters->Doorbell;
    ReleaseSRWLockExclusive(&partition->ports_lock);
    REQUIRE(made, E_INVALIDARG, "another doorbell conflicts, or there is no such event");
    *port_handle = port;
    return S_OK;
}

HRESULT WINAPI WHvDeleteNotificationPort(WHV_PARTITION_HANDLE handle,
                                         WHV_NOTIFICATION_PORT_HANDLE port_handle)
{
    struct partition *partition = handle;
    struct port *port = port_handle;
    REQUIRE_SET_UP(partition);
    REQUIRE(port >= partition->ports && port < partition->ports + MAX_PORTS && port->event,
            E_INVALIDARG, "there is no such port");
    AcquireSRWLockExclusive(&partition->ports_lock);
    CloseHandle(port->event);
    port->event = NULL;
    ReleaseSRWLockExclusive(&partition->ports_lock);
    return S_OK;
}

bool doorbell_exists(struct partition *partition, uint64_t address)
{
    bool found = false;
    AcquireSRWLockShared(&partition->ports_lock);
    for (const struct port *port = partition->ports; port < partition->ports + MAX_PORTS; port++)
        found |= port->event && port->match.GuestAddress == address;
    ReleaseSRWLockShared(&partition->ports_lock);
    return found;
}

bool doorbell_ring(struct partition *partition, uint64_t address, uint64_t value, unsigned size)
{
    bool rung = false;
    AcquireSRWLockShared(&partition->ports_lock);
    for (const struct port *port = partition->ports; port < partition->ports + MAX_PORTS; port++) {
        const WHV_DOORBELL_MATCH_DATA *match = &port->match;
        if (port->event && match->GuestAddress == address &&
            (!match->MatchOnLength || match->Length == size) &&
            (!match->MatchOnValue || match->Value == value))
            rung = partition->quirks.drops_doorbells || SetEvent(port->event);
    }
    ReleaseSRWLockShared(&partition->ports_lock);
    if (rung)
        COUNT(partition, doorbells_rung);
    return rung;
}
