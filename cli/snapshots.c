/* Snapshots, forks, and checking what is stored. */
#include <string.h>

#include "cli/command.h"
#include "common/members.h"
#include "common/text.h"

enum { DEPTH_SHOWN = 24 };

static json_t *snapshot_call(struct invocation *invocation, const char *method, const char *action,
                             struct error *error)
{
    struct call call = {method, .path = client_path("vms", invocation->operands[0], "snapshots")};
    struct path rest = client_path("", invocation->operands[1], action);
    size_t used = strlen(call.path.text);
    snprintf(call.path.text + used, sizeof call.path.text - used, "%.2000s",
             rest.text + strlen("/v1/"));
    return client_call(invocation->client, &call, error);
}

bool run_snapshot_take(struct invocation *invocation, struct error *error)
{
    json_object_set_new(invocation->options, "name", text_from(invocation->operands[1]));
    return invocation_post_saving(invocation, "snapshots", invocation->options, error);
}

bool run_snapshot_restore(struct invocation *invocation, struct error *error)
{
    return invocation_finish(invocation, snapshot_call(invocation, "POST", "restore", error));
}

bool run_snapshot_remove(struct invocation *invocation, struct error *error)
{
    return invocation_finish(invocation, snapshot_call(invocation, "DELETE", NULL, error));
}

/* Each snapshot comes under its parent, one step further in. */
static void rows_add(json_t *rows, json_t *snapshots, const char *parent, int depth)
{
    for (size_t i = 0; i < json_array_size(snapshots); i++) {
        json_t *snapshot = json_array_get(snapshots, i);
        const char *name = text_member(snapshot, "name", "");
        if (strcmp(text_member(snapshot, "parent", ""), parent) != 0 || !*name ||
            json_object_get(snapshot, "tree"))
            continue;
        json_object_set_new(snapshot, "tree",
                            json_sprintf("%*s%s%s", 2 * (depth < DEPTH_SHOWN ? depth : DEPTH_SHOWN),
                                         "", name, member_is_on(snapshot, "current") ? " *" : ""));
        json_array_append(rows, snapshot);
        rows_add(rows, snapshots, name, depth + 1);
    }
}

bool run_snapshot_list(struct invocation *invocation, struct error *error)
{
    static const struct column columns[] = {
        {"NAME", "tree", NULL},
        {"MEMORY", "has_memory", NULL},
        {"SIZE", "size", NULL},
        {"CREATED", "created", NULL},
        {0},
    };
    json_t *reply = invocation_call_vm(invocation, "GET", "snapshots", NULL, NULL, error);
    if (!reply)
        return false;
    json_t *snapshots = json_object_get(reply, "snapshots"), *rows = json_array();
    json_t *marked = json_deep_copy(snapshots);
    rows_add(rows, marked, "", 0);
    invocation_print_list(invocation, snapshots, rows, columns);
    json_decref(marked);
    json_decref(rows);
    json_decref(reply);
    return true;
}

bool run_fork(struct invocation *invocation, struct error *error)
{
    json_t *request = invocation->settings;
    json_object_update(request, invocation->options);
    json_t *names = invocation->new_names;
    if (json_array_size(names) > 1) {
        json_object_set(request, "names", names);
        json_t *reply = invocation_call_saving(invocation, "forks", request, error);
        json_t *forks = json_incref(json_object_get(reply, "vms"));
        if (reply && !forks)
            client_take_problem(NULL, error);
        json_decref(reply);
        return invocation_finish(invocation, forks);
    }
    json_object_set(request, "name", json_array_get(names, 0));
    return invocation_post_saving(invocation, "fork", request, error);
}

bool run_clone(struct invocation *invocation, struct error *error)
{
    json_t *request = invocation->settings;
    json_object_update(request, invocation->options);
    json_object_set_new(request, "name", text_from(invocation->operands[1]));
    return invocation_post_saving(invocation, "clone", request, error);
}

static void damage_print(json_t *damage)
{
    json_t *snapshots = json_object_get(damage, "snapshots");
    bool spoils_present = member_is_on(damage, "present");
    print_text(stdout, text_member(damage, "file", ""));
    fputs("\n  ", stdout);
    print_text(stdout, text_member(damage, "message", ""));
    fputs(spoils_present ? "\n  needed by: the VM as it is now" : "\n  needed by:", stdout);
    for (size_t i = 0; i < json_array_size(snapshots); i++) {
        fputs(i || spoils_present ? ", " : " ", stdout);
        print_text(stdout, item_text(snapshots, i));
    }
    putchar('\n');
}

bool run_verify(struct invocation *invocation, struct error *error)
{
    json_t *report = invocation_call_vm(invocation, "POST", "verify", NULL, NULL, error);
    json_t *damage = json_object_get(report, "damage");
    size_t count = json_array_size(damage);
    for (size_t i = 0; !invocation->wants_json && i < count; i++)
        damage_print(json_array_get(damage, i));
    if (count)
        error_set(error, ERR_DAMAGED,
                  "VM %s has damage in %d of its files (%.600s); restore a snapshot that does not "
                  "need them, or import an export",
                  invocation->operands[0], (int)count,
                  text_member(json_array_get(damage, 0), "message", ""));
    else if (report && !invocation->wants_json)
        printf("%d files, %s, all intact\n", (int)member_number(report, "files"),
               size_text(member_number(report, "size")).text);
    return invocation_finish(invocation, report) && !count;
}
