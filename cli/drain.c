#include "cli/drain.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cli/artifacts.h"
#include "common/members.h"
#include "common/text.h"

#define JOB_LABEL "berth.job"
#define POSITION_LABEL "berth.position"

/* Keeps only the settings that can change at any time. The drained VM got the others at its first
 * run. */
static void settings_keep_live(json_t *settings)
{
    for (const struct flag *flag = machine_flags; flag->name; flag++)
        if (flag->time != AT_ANY_TIME)
            json_object_del(settings, flag->field);
}

bool drain_open(struct drain *drain, struct invocation *invocation, struct error *error)
{
    const char *text = text_member(invocation->options, "drain_to", NULL);
    *drain = (struct drain){0};
    if (!text)
        return true;
    if (!artifact_reference(text))
        return error_set(error, ERR_USAGE, "--drain-to takes oci://HOST/REPOSITORY:TAG");
    if (member_is_on(invocation->options, "detach") ||
        json_object_get(invocation->settings, "disks"))
        return error_set(error, ERR_USAGE, "--drain-to goes with neither --detach nor --disk");
    drain->location = artifact_location(invocation->client, artifact_reference(text), error);
    if (!drain->location)
        return false;
    if (!artifact_inspect(invocation->client, drain->location, &drain->has_vm, error))
        return error->code == ERR_UNKNOWN_IMAGE;
    if (!drain->has_vm)
        return error_set(error, ERR_USAGE, "--drain-to would replace the image %.300s", text);
    settings_keep_live(invocation->settings);
    json_object_set(invocation->settings, "source", drain->location);
    return true;
}

bool drain_find_job(struct client *client, const char *vm, struct resume_point *resume,
                    struct error *error)
{
    json_t *shown =
        client_call(client, &(struct call){"GET", .path = client_path("vms", vm, NULL)}, error);
    if (!shown)
        return false;
    json_t *labels = json_object_get(shown, "labels");
    snprintf(resume->job.text, sizeof resume->job.text, "%s", text_member(labels, JOB_LABEL, ""));
    resume->position = strtoull(text_member(labels, POSITION_LABEL, "0"), NULL, 10);
    json_decref(shown);
    return *resume->job.text ||
           error_set(error, ERR_USAGE,
                     "--drain-to would replace a VM that no drain has left there");
}

bool drain_push(const struct drain *drain, struct client *client, const char *vm,
                const struct resume_point *resume, struct error *error)
{
    json_t *labels = json_pack("{s{ss so}}", "labels", JOB_LABEL, resume->job.text, POSITION_LABEL,
                               json_sprintf("%" PRIu64, resume->position));
    if (!call_discarding(client, "PATCH", client_path("vms", vm, NULL), NULL, labels, error))
        return false;
    json_t *pushed =
        artifact_push(client, client_path("vms", vm, "push"), drain->location, true, error);
    if (!pushed)
        return false;
    fprintf(stderr, "berth: drained to oci://%s\n", text_member(pushed, "reference", ""));
    json_decref(pushed);
    return call_discarding(client, "POST", client_path("vms", vm, "kill"), NULL, NULL, error);
}

bool drain_retract(const struct drain *drain, struct client *client, struct error *error)
{
    if (!drain->has_vm)
        return true;
    json_t *pushed =
        artifact_push(client, path_of("/v1/registry/retract"), drain->location, false, error);
    json_decref(pushed);
    return pushed ||
           error_prefix(error, "the command has ended, but the next run would continue it");
}
