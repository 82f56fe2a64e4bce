/* Doorbells by notification ports. A store that the hypervisor does not recognise still exits. */
#include "vmm/whp/whp.h"

static bool bell_bind(struct engine *engine, unsigned number, uint64_t address)
{
    struct whp *whp = whp_of(engine);
    WHV_NOTIFICATION_PORT_PARAMETERS any_write = {
        .NotificationPortType = WHvNotificationPortTypeDoorbell, .Doorbell.GuestAddress = address};
    return number < HOST_WHP_BELLS &&
           SUCCEEDED(whp->api.CreateNotificationPort(
               whp->partition, &any_write, whp->bells.events[number], &whp->ports[number]));
}

static void bell_unbind(struct engine *engine, unsigned number, uint64_t address)
{
    struct whp *whp = whp_of(engine);
    (void)address;
    whp->api.DeleteNotificationPort(whp->partition, whp->ports[number]);
}

static int bell_wait(struct engine *engine)
{
    return (int)host_whp_bell_wait(&whp_of(engine)->bells);
}

static void interrupt_wait(struct engine *engine)
{
    host_whp_bell_ring(&whp_of(engine)->bells, 0);
}

bool whp_doorbells_start(struct whp *whp, struct error *error)
{
    static const struct doorbells_ops ops = {bell_bind, bell_unbind, bell_wait, interrupt_wait,
                                             .takes_files = false};
    return !doorbells_wanted(&whp->config) ||
           (host_whp_bells_open(&whp->bells, error) &&
            doorbells_start(&whp->doorbells, &ops, &whp->engine, &whp->config.bus, error));
}
