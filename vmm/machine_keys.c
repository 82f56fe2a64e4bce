/* Typing on a machine's keyboard. */
#include "vmm/machine_private.h"

#include "common/text.h"
#include "devices/input/i8042.h"

static bool keys_serve(struct machine *machine, json_t *arguments, struct error *error)
{
    const char *text = text_member(arguments, "text", NULL);
    if (machine_has_stopped(machine))
        return error_set(error, ERR_WRONG_STATE, "the VM has stopped");
    struct device *keyboard = machine->board->keyboard;
    if (!keyboard)
        return error_set(error, ERR_NO_KEYBOARD,
                         "the VM has no keyboard; use `berth console`, or stop the VM and run "
                         "`berth set NAME --keyboard on`");
    if (text && machine->status.reason != MACHINE_NO_REASON)
        return error_set(error, ERR_WRONG_STATE, "the VM is not running");
    if (json_is_true(json_object_get(arguments, "cancel")))
        i8042_cancel(keyboard);
    return !text ||
           i8042_type(keyboard, text, json_is_true(json_object_get(arguments, "literal")), error);
}

json_t *machine_keys(struct machine *machine, json_t *arguments, struct error *error)
{
    if (!keys_serve(machine, arguments, error))
        return NULL;
    return json_pack("{s:i}", "waiting", (int)i8042_waiting(machine->board->keyboard));
}
