#include "cli/artifacts.h"

#include <string.h>

#include "cli/output.h"
#include "common/members.h"
#include "common/reference.h"
#include "common/text.h"
#include "common/units.h"

#define SCHEME "oci://"

const char *artifact_reference(const char *text)
{
    return strncasecmp(text, SCHEME, strlen(SCHEME)) == 0 ? text + strlen(SCHEME) : NULL;
}

json_t *artifact_location(const struct client *client, const char *reference, struct error *error)
{
    struct reference parsed;
    if (!reference_parse(reference, &parsed, error))
        return NULL;
    json_t *location = json_pack("{ss so*}", "reference", parsed.text, "credentials",
                                 credentials_find(parsed.registry));
    proxy_pass(client, location, true);
    return location;
}

bool artifact_inspect(struct client *client, json_t *location, bool *is_vm, struct error *error)
{
    struct call call = {"POST", path_of("/v1/registry/inspect"),
                        .body = json_pack("{sO}", "source", location)};
    json_t *facts = client_call(client, &call, error);
    *is_vm = !strcmp(text_member(facts, "kind", ""), "vm");
    json_decref(call.body);
    json_decref(facts);
    return facts;
}

json_t *artifact_push(struct client *client, struct path path, json_t *location, bool with_memory,
                      struct error *error)
{
    struct call call = {"POST", path,
                        .body = json_pack("{sO so*}", "target", location, "with_memory",
                                          with_memory ? json_true() : NULL)};
    json_t *pushed = client_call_with_progress(client, &call, error);
    json_decref(call.body);
    return pushed;
}

static bool push_run(struct invocation *invocation, struct path path, struct error *error)
{
    const char *target = invocation->operands[1];
    json_t *location =
        artifact_location(invocation->client, artifact_reference(target) ?: target, error);
    bool with_memory = member_is_on(invocation->options, "with_memory");
    json_t *pushed =
        location ? artifact_push(invocation->client, path, location, with_memory, error) : NULL;
    json_decref(location);
    if (pushed && !invocation->wants_json) {
        fprintf(stderr, "Sent %s of %s\n", size_text(member_number(pushed, "sent")).text,
                size_text(member_number(pushed, "size")).text);
        puts(text_member(pushed, "digest", ""));
    }
    return invocation_finish(invocation, pushed);
}

bool run_vm_push(struct invocation *invocation, struct error *error)
{
    return push_run(invocation, client_path("vms", invocation->operands[0], "push"), error);
}

bool run_image_push(struct invocation *invocation, struct error *error)
{
    struct path name = image_name_of(invocation->operands[0]);
    return push_run(invocation, client_path("images", name.text, "push"), error);
}

bool run_vm_pull(struct invocation *invocation, struct error *error)
{
    const char *name = invocation->operands[1];
    json_t *location =
        artifact_location(invocation->client, artifact_reference(invocation->operands[0]), error);
    if (!location)
        return false;
    struct call call = {
        "POST", path_of("/v1/registry/pull"),
        .body = json_pack("{so so*}", "source", location, "name", name ? text_from(name) : NULL)};
    json_t *vm = client_call_with_progress(invocation->client, &call, error);
    json_decref(call.body);
    if (vm && !name && !invocation->wants_json)
        puts(text_member(vm, "name", ""));
    return invocation_finish(invocation, vm);
}
