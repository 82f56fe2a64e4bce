/* Volumes, and the room that the state folder takes. */
#include "api/handlers.h"
#include "common/members.h"
#include "daemon/space.h"

const struct field prune_body[] = {
    {"images", FIELD_BOOLEAN, .fallback = "false"},
    {"volumes", FIELD_BOOLEAN, .fallback = "false"},
    {0},
};

bool handle_space(struct request *request, struct error *error)
{
    return reply_json(request, 200, space_describe(request->service, error));
}

bool handle_prune(struct request *request, struct error *error)
{
    return reply_json(request, 200,
                      space_prune(request->service, member_is_on(request->body, "images"),
                                  member_is_on(request->body, "volumes"), error));
}

bool handle_volume_list(struct request *request, struct error *error)
{
    json_t *volumes = volumes_describe(request->service, error);
    return volumes && reply_json(request, 200, json_pack("{so}", "volumes", volumes));
}

bool handle_volume_remove(struct request *request, struct error *error)
{
    return volume_remove_unused(request->service, request->names[0], error) && reply_empty(request);
}
