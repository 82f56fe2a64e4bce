/* A request's JSON body. */
#include <stdlib.h>
#include <string.h>

#include "api/http/exchange.h"

enum { DEPTH_LIMIT = 16 };

bool body_too_large(struct error *error)
{
    return error_set(error, ERR_TOO_LARGE, "a JSON body may have at most %d MiB", BODY_LIMIT >> 20);
}

bool body_append(struct exchange *exchange, const char *data, size_t size)
{
    exchange->body_size += size;
    if (!exchange->route || exchange->body_size > BODY_LIMIT)
        return true;
    if (!exchange->body && !(exchange->body = malloc(BODY_LIMIT)))
        return false;
    memcpy(exchange->body + exchange->body_size - size, data, size);
    return true;
}

/* The parser recurses, so the depth is checked first. */
static bool depth_check(const char *text, size_t size, struct error *error)
{
    int depth = 0;
    bool is_quoted = false;
    for (size_t i = 0; i < size && depth <= DEPTH_LIMIT; i++) {
        if (is_quoted && text[i] == '\\')
            i++;
        else if (text[i] == '"')
            is_quoted = !is_quoted;
        else if (!is_quoted)
            depth += (text[i] == '{' || text[i] == '[') - (text[i] == '}' || text[i] == ']');
    }
    return depth <= DEPTH_LIMIT ||
           error_set(error, ERR_MALFORMED_JSON, "the body may nest %d levels deep", DEPTH_LIMIT);
}

static bool body_take(struct exchange *exchange, json_t *body, struct error *error)
{
    static const struct field no_fields[] = {{0}};
    const struct route *route = exchange->route;
    const struct field *table = route->body ? route->body : no_fields;
    struct request *request = &exchange->request;
    if (!json_is_object(body))
        return error_set(error, ERR_MALFORMED_JSON, "the body must be a JSON object");
    if (!access_check_fields(&request->principal, table, body, error))
        return false;
    request->body = route->checks_body ? json_incref(body) : fields_apply(table, NULL, body, error);
    return request->body != NULL;
}

bool body_parse(struct exchange *exchange, struct error *error)
{
    static const char byte_order_mark[3] = "\xef\xbb\xbf";
    const char *text = exchange->body;
    size_t size = exchange->body_size;
    if (size > BODY_LIMIT)
        return body_too_large(error);
    if (size >= 3 && memcmp(text, byte_order_mark, 3) == 0) {
        text += 3;
        size -= 3;
    }
    if (!depth_check(text, size, error))
        return false;
    json_error_t fault = {0};
    json_t *body = size ? json_loadb(text, size, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &fault)
                        : json_object();
    bool ok = body ? body_take(exchange, body, error)
                   : error_set(error, ERR_MALFORMED_JSON,
                               "the body is not valid JSON in UTF-8: %s, at line %d, column %d",
                               fault.text, fault.line, fault.column);
    json_decref(body);
    return ok;
}
