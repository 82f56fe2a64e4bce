/* A request's JSON body. */
#include <string.h>

#include "api/http/exchange.h"
#include "common/json_cost.h"
#include "host/pages.h"

/* The largest valid body, a command with 4,096 arguments and variables, has 1.3 MiB of nodes. */
enum { DEPTH_LIMIT = 16, NODES_LIMIT = 2 << 20 };

bool body_too_large(struct error *error)
{
    return error_set(error, ERR_TOO_LARGE, "a JSON body may have at most %d MiB", BODY_LIMIT >> 20);
}

static bool body_keep(struct exchange *exchange, const char *data, size_t size, struct error *error)
{
    if (exchange->body_size + size > BODY_LIMIT)
        return body_too_large(error);
    if (!request_reserve(&exchange->request, size, error))
        return false;
    /* malloc() would keep freed bodies in each thread's arena, beyond the reach of the budget. */
    if (!exchange->body)
        exchange->body = host_pages_allocate(BODY_LIMIT);
    if (!exchange->body)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    memcpy(exchange->body + exchange->body_size, data, size);
    return true;
}

void body_append(struct exchange *exchange, const char *data, size_t size)
{
    if (exchange->route && !exchange->is_body_refused)
        exchange->is_body_refused = !body_keep(exchange, data, size, &exchange->body_error);
    exchange->body_size += size;
}

static json_t *text_parse(struct request *request, const char *text, size_t size,
                          struct error *error)
{
    struct json_cost cost = json_cost_of(text, size);
    if (cost.depth > DEPTH_LIMIT) {
        error_set(error, ERR_MALFORMED_JSON, "the body may nest %d levels deep", DEPTH_LIMIT);
        return NULL;
    }
    if (cost.nodes > NODES_LIMIT) {
        error_set(error, ERR_TOO_LARGE, "the body has more values than any call takes");
        return NULL;
    }
    /* The strings are copied once, and the parser's buffer may grow to twice the longest. */
    size_t buffer = 2 * size;
    if (!request_reserve(request, cost.nodes + size + buffer, error))
        return NULL;
    json_error_t fault = {0};
    json_t *json = json_loadb(text, size, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &fault);
    request_release(request, buffer);
    if (!json)
        error_set(error, ERR_MALFORMED_JSON,
                  "the body is not valid JSON in UTF-8: %s, at line %d, column %d", fault.text,
                  fault.line, fault.column);
    return json;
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
    if (exchange->is_body_refused) {
        *error = exchange->body_error;
        return false;
    }
    if (size >= 3 && memcmp(text, byte_order_mark, 3) == 0) {
        text += 3;
        size -= 3;
    }
    json_t *body = size ? text_parse(&exchange->request, text, size, error) : json_object();
    /* The text's share of the budget stays reserved, for a copy that the handler may make. */
    host_pages_free(exchange->body, BODY_LIMIT);
    exchange->body = NULL;
    bool ok = body && body_take(exchange, body, error);
    json_decref(body);
    return ok;
}
