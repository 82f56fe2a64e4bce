#include "api/http/problem.h"

#include <microhttpd.h>

#include "common/text.h"

json_t *problem_create(const struct error *error, unsigned status)
{
    status = status ?: error_code_status(error->code);
    return json_pack("{ss ss si ss so}", "type", "about:blank", "title",
                     MHD_get_reason_phrase_for(status), "status", (int)status, "code",
                     error_code_name(error->code), "detail", text_from(error->message));
}
