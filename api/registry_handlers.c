/* VMs and images in OCI registries. */
#include <string.h>

#include "api/handlers.h"
#include "api/http/access.h"
#include "common/members.h"
#include "common/text.h"
#include "daemon/images/artifact/artifact.h"
#include "daemon/images/container/container.h"
#include "daemon/snapshots/snapshots.h"

enum { TRANSFER_MEMORY = EXPORT_MEMORY + ARTIFACT_BLOB_SIZE };

const struct field vm_push_body[] = {
    {"target", FIELD_OBJECT, .members = artifact_fields, .required = true},
    {"with_memory", FIELD_BOOLEAN, .fallback = "false"},
    {0},
};

const struct field target_body[] = {
    {"target", FIELD_OBJECT, .members = artifact_fields, .required = true},
    {0},
};

const struct field source_body[] = {
    {"source", FIELD_OBJECT, .members = artifact_fields, .required = true},
    {0},
};

static const struct field pull_fields[] = {
    {"source", FIELD_OBJECT, .members = artifact_fields, .required = true},
    {"name", FIELD_NAME, .traits = 0},
    {"copy", FIELD_BOOLEAN, .fallback = "false"},
    {0},
};

bool registry_check_access(const struct request *request, const char *reference,
                           struct error *error)
{
    return request->principal.identity ||
           container_is_open_to_operators(request->service, reference) ||
           access_require(&request->principal, ROLE_ADMIN,
                          "use a registry that operator_registries does not list", error);
}

/* Close the artifact even after a failure. */
static bool transfer_begin(struct request *request, struct artifact *artifact, json_t *location,
                           struct error *error)
{
    if (!artifact_open(artifact, request->service, location, &request->caller, error))
        return false;
    if (!registry_check_access(request, artifact->reference.text, error))
        return false;
    return request_reserve(request, TRANSFER_MEMORY, error);
}

static bool push_begin(struct request *request, struct artifact *artifact, struct error *error)
{
    if (!transfer_begin(request, artifact, json_object_get(request->body, "target"), error))
        return false;
    if (*artifact->reference.digest)
        return error_set(error, ERR_INVALID_FIELD, "a push needs a tag, not a digest");
    artifact->registry.is_pushing = true;
    progress_begin(request);
    return true;
}

static bool push_end(struct request *request, struct artifact *artifact, json_t *pushed,
                     struct error *error)
{
    if (!pushed && *artifact->reference.text)
        error_prefix(error, "cannot push to %.300s", artifact->reference.text);
    artifact_close(artifact);
    return progress_end(request, 201, pushed);
}

bool handle_vm_push(struct request *request, struct error *error)
{
    struct artifact artifact;
    json_t *pushed = NULL;
    if (push_begin(request, &artifact, error))
        pushed = vm_push(request->vm, &artifact, member_is_on(request->body, "with_memory"), error);
    return push_end(request, &artifact, pushed, error);
}

bool handle_image_push(struct request *request, struct error *error)
{
    if (!image_check_access(request, request->names[0], error))
        return false;
    struct artifact artifact;
    json_t *pushed = NULL;
    if (push_begin(request, &artifact, error))
        pushed = image_push(request->names[0], &artifact, error);
    return push_end(request, &artifact, pushed, error);
}

bool handle_registry_retract(struct request *request, struct error *error)
{
    struct artifact artifact;
    json_t *empty = json_object(), *pushed = NULL;
    if (push_begin(request, &artifact, error))
        pushed = artifact_push_end(&artifact, ARTIFACT_TYPE_NOTHING, empty, NULL, error);
    json_decref(empty);
    return push_end(request, &artifact, pushed, error);
}

bool handle_registry_inspect(struct request *request, struct error *error)
{
    struct artifact artifact;
    json_t *facts = NULL;
    if (transfer_begin(request, &artifact, json_object_get(request->body, "source"), error) &&
        artifact_fetch_manifest(&artifact, error)) {
        bool is_vm = !strcmp(artifact_type_of(artifact.manifest), ARTIFACT_TYPE_VM);
        facts =
            json_pack("{ss ss}", "kind", is_vm ? "vm" : "image", "digest", artifact.digest.text);
    } else if (*artifact.reference.text) {
        error_prefix(error, "cannot look up %.300s", artifact.reference.text);
    }
    artifact_close(&artifact);
    return reply_json(request, 200, facts);
}

/* Moves the pull's own members out of `settings`, and returns them checked; or NULL. */
static json_t *pull_options_take(struct request *request, json_t *settings, struct error *error)
{
    json_t *given = json_object();
    for (const struct field *field = pull_fields; field->name; field++) {
        member_copy(given, settings, field->name);
        json_object_del(settings, field->name);
    }
    json_t *options = access_check_fields(&request->principal, pull_fields, given, error)
                          ? fields_apply(pull_fields, NULL, given, error)
                          : NULL;
    json_decref(given);
    return options;
}

static struct vm *vm_fetch(struct request *request, json_t *options, json_t *settings,
                           struct error *error)
{
    struct artifact artifact;
    struct import_request import = {text_member(options, "name", NULL),
                                    request->principal.role == ROLE_ADMIN, .changes = settings,
                                    .is_copy = member_is_on(options, "copy")};
    struct vm *vm = NULL;
    if (transfer_begin(request, &artifact, json_object_get(options, "source"), error)) {
        progress_begin(request);
        vm = vm_pull(&artifact, &import, error);
    }
    artifact_close(&artifact);
    return vm;
}

bool handle_registry_pull(struct request *request, struct error *error)
{
    json_t *settings = json_copy(request->body);
    json_t *options = pull_options_take(request, settings, error);
    request->vm = options ? vm_fetch(request, options, settings, error) : NULL;
    json_decref(options);
    json_decref(settings);
    return request->vm && progress_end(request, 201, vm_describe(request->vm));
}
