/* The host and its images. */
#include <string.h>

#include "api/handlers.h"
#include "daemon/image.h"

bool handle_host(struct request *request, struct error *error)
{
    (void)error;
    return reply_json(request, 200, service_describe_host(request->service));
}

bool handle_image_list(struct request *request, struct error *error)
{
    json_t *images = images_describe(request->service, error);
    return images && reply_json(request, 200, json_pack("{so}", "images", images));
}

bool handle_image_create(struct request *request, struct error *error)
{
    bool wants_progress = strstr(request_header(request, "Accept"), TYPE_JSON_LINES);
    if (wants_progress)
        reply_begin(request, TYPE_JSON_LINES);
    json_t *image = image_create(request->service, request->body, &request->caller, error);
    if (image && wants_progress)
        return reply_line(request, json_pack("{so}", "result", image));
    return reply_json(request, 201, image);
}

bool handle_image_show(struct request *request, struct error *error)
{
    return reply_json(request, 200, image_describe(request->service, request->names[0], error));
}

bool handle_image_remove(struct request *request, struct error *error)
{
    return image_remove(request->service, request->names[0], error) && reply_empty(request);
}
