/* Named networks. */
#include "api/handlers.h"
#include "common/text.h"
#include "daemon/vm/networks.h"

const struct field network_body[] = {
    {"name", FIELD_NAME, .required = true},
    {"subnet", FIELD_TEXT, .max = 64},
    {0},
};

bool handle_network_list(struct request *request, struct error *error)
{
    json_t *networks = networks_describe(request->service, error);
    return networks && reply_json(request, 200, json_pack("{so}", "networks", networks));
}

bool handle_network_create(struct request *request, struct error *error)
{
    return reply_json(request, 201,
                      network_create(request->service, text_member(request->body, "name", ""),
                                     text_member(request->body, "subnet", NULL), error));
}

bool handle_network_show(struct request *request, struct error *error)
{
    return reply_json(request, 200, network_describe(request->service, request->names[0], error));
}

bool handle_network_remove(struct request *request, struct error *error)
{
    return network_remove(request->service, request->names[0], error) && reply_empty(request);
}
