/* Volumes, and the room that the state folder takes. */
#include "cli/command.h"
#include "common/members.h"
#include "common/text.h"

bool run_space(struct invocation *invocation, struct error *error)
{
    static const struct column columns[] = {
        {"KIND", "kind", NULL},
        {"NAME", "name", NULL},
        {"USED", "used", NULL},
        {"OWN", "own", NULL},
        {0},
    };
    json_t *space = client_call(invocation->client,
                                &(struct call){"GET", .path = path_of("/v1/host/space")}, error);
    if (space && !invocation->wants_json) {
        print_table(columns, json_object_get(space, "items"));
        printf("\n%s used, %s free. OWN is what nothing else shares.\n",
               size_text(member_number(space, "used")).text,
               size_text(member_number(space, "free")).text);
    }
    return invocation_finish(invocation, space);
}

static void removed_print(const char *kind, json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        printf("Removed the %s ", kind);
        print_text(stdout, item_text(names, i));
        putchar('\n');
    }
}

bool run_prune(struct invocation *invocation, struct error *error)
{
    struct call call = {"POST", path_of("/v1/host/prune"), .body = invocation->options};
    json_t *report = client_call(invocation->client, &call, error);
    if (report && !invocation->wants_json) {
        removed_print("image", json_object_get(report, "images"));
        removed_print("volume", json_object_get(report, "volumes"));
        printf("Freed %s\n", size_text(member_number(report, "freed")).text);
    }
    return invocation_finish(invocation, report);
}

bool run_volume_list(struct invocation *invocation, struct error *error)
{
    static const struct column columns[] = {
        {"NAME", "name", NULL}, {"USED", "used", NULL}, {"VMS", "vms", NULL}, {0}};
    return invocation_list(invocation, "volumes", columns, NULL, error);
}

bool run_volume_remove(struct invocation *invocation, struct error *error)
{
    struct call call = {"DELETE", .path = client_path("volumes", invocation->operands[0], NULL)};
    return invocation_finish(invocation, client_call(invocation->client, &call, error));
}
