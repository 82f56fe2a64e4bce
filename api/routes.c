/* Every route, with what it accepts. openapi.yaml describes the same; tests compare the two. */
#include "api/handlers.h"
#include "daemon/appliances/appliance.h"
#include "daemon/boot/settings.h"
#include "daemon/images/image.h"

static const struct field remove_query[] = {
    {"force", FIELD_BOOLEAN, .fallback = "false"},
    {"report", FIELD_BOOLEAN, .fallback = "false"},
    {0},
};

static const struct field stop_body[] = {
    {"timeout", FIELD_DURATION, .min = 1, .max = A_WEEK, .fallback = "60"},
    {0},
};

static const struct field flush_body[] = {
    {"final", FIELD_BOOLEAN, .fallback = "false"},
    {0},
};

static const struct field rename_body[] = {{"name", FIELD_NAME, .required = true}, {0}};

static const struct field keys_body[] = {
    {"text", FIELD_TEXT, .max = 16384, .required = true},
    {"literal", FIELD_BOOLEAN, .fallback = "false"},
    {0},
};

static const struct field wait_query[] = {
    {"for", FIELD_CHOICE, .choices = "ready, stopped, reboot"},
    {"log", FIELD_TEXT, .min = 1, .max = 1024},
    {"screen", FIELD_TEXT, .min = 1, .max = 1024},
    {"timeout", FIELD_DURATION, .min = 1, .max = A_WEEK},
    {0},
};

static const struct field screenshot_query[] = {{"text", FIELD_BOOLEAN, .fallback = "false"}, {0}};

static const struct field logs_query[] = {
    {"follow", FIELD_BOOLEAN, .fallback = "false"},
    {"previous", FIELD_BOOLEAN, .fallback = "false"},
    {"tail", FIELD_INTEGER, .max = INT32_MAX},
    {0},
};

const struct route api_routes[] = {
    {"GET", "/v1/host", ROLE_READ_ONLY, .handle = handle_host},
    {"GET", "/v1/openapi.yaml", ROLE_READ_ONLY, .handle = handle_specification},
    {"POST", "/v1/host/save", ROLE_ADMIN, .handle = handle_host_save},
    {"POST", "/v1/host/selftest", ROLE_ADMIN, .handle = handle_host_selftest},
    {"POST", "/v1/host/bundle", ROLE_ADMIN, .handle = handle_host_bundle},
    {"GET", "/v1/host/space", ROLE_READ_ONLY, .handle = handle_space},
    {"POST", "/v1/host/prune", ROLE_OPERATOR, .handle = handle_prune, .body = prune_body},
    {"GET", "/v1/events", ROLE_READ_ONLY, .handle = handle_events, .streams = true},
    {"GET", "/metrics", ROLE_READ_ONLY, .handle = handle_metrics, .streams = true},

    {"GET", "/v1/tokens", ROLE_ADMIN, .handle = handle_token_list},
    {"POST", "/v1/tokens", ROLE_ADMIN, .handle = handle_token_create, .body = token_body},
    {"DELETE", "/v1/tokens/{name}", ROLE_ADMIN, .handle = handle_token_remove},

    {"GET", "/v1/vms", ROLE_READ_ONLY, .handle = handle_vm_list, .query = vm_list_query},
    {"POST", "/v1/vms", ROLE_OPERATOR, .handle = handle_vm_create, .is_idempotent = true,
     .body = settings_fields, .checks_body = true},
    {"GET", "/v1/vms/{name}", ROLE_READ_ONLY, .handle = handle_vm_show},
    {"PATCH", "/v1/vms/{name}", ROLE_OPERATOR, .handle = handle_vm_change, .body = settings_fields,
     .checks_body = true},
    {"DELETE", "/v1/vms/{name}", ROLE_OPERATOR, .handle = handle_vm_remove, .query = remove_query},

    {"POST", "/v1/vms/{name}/start", ROLE_OPERATOR, .handle = handle_vm_start, .body = start_body},
    {"POST", "/v1/vms/{name}/stop", ROLE_OPERATOR, .handle = handle_vm_stop, .body = stop_body},
    {"POST", "/v1/vms/{name}/kill", ROLE_OPERATOR, .handle = handle_vm_kill},
    {"POST", "/v1/vms/{name}/pause", ROLE_OPERATOR, .handle = handle_vm_pause},
    {"POST", "/v1/vms/{name}/resume", ROLE_OPERATOR, .handle = handle_vm_resume},
    {"POST", "/v1/vms/{name}/save", ROLE_OPERATOR, .handle = handle_vm_save},
    {"POST", "/v1/vms/{name}/restore", ROLE_OPERATOR, .handle = handle_vm_restore},
    {"POST", "/v1/vms/{name}/rename", ROLE_OPERATOR, .handle = handle_vm_rename,
     .body = rename_body},
    {"GET", "/v1/vms/{name}/wait", ROLE_READ_ONLY, .handle = handle_vm_wait, .query = wait_query},

    {"GET", "/v1/vms/{name}/logs", ROLE_READ_ONLY, .handle = handle_vm_logs, .query = logs_query,
     .streams = true},
    {"GET", "/v1/vms/{name}/console", ROLE_OPERATOR, .handle = handle_vm_console},
    {"POST", "/v1/vms/{name}/console", ROLE_OPERATOR, .handle = handle_vm_type, .reads_body = true},
    {"POST", "/v1/vms/{name}/keys", ROLE_OPERATOR, .handle = handle_vm_keys, .body = keys_body},
    {"GET", "/v1/vms/{name}/screenshot", ROLE_READ_ONLY, .handle = handle_vm_screenshot,
     .query = screenshot_query},
    {"GET", "/v1/vms/{name}/stats", ROLE_READ_ONLY, .handle = handle_vm_stats},

    {"GET", "/v1/vms/{name}/exec", ROLE_OPERATOR, .handle = handle_vm_exec_stream,
     .query = exec_query},
    {"POST", "/v1/vms/{name}/exec", ROLE_OPERATOR, .handle = handle_vm_exec, .query = exec_query,
     .body = exec_body, .streams = true},
    {"POST", "/v1/vms/{name}/flush", ROLE_OPERATOR, .handle = handle_vm_flush, .body = flush_body},
    {"GET", "/v1/vms/{name}/copy", ROLE_OPERATOR, .handle = handle_vm_copy_stream,
     .query = exec_query},
    {"GET", "/v1/vms/{name}/files", ROLE_OPERATOR, .handle = handle_vm_file_get,
     .query = files_query, .streams = true},
    {"PUT", "/v1/vms/{name}/files", ROLE_OPERATOR, .handle = handle_vm_file_put,
     .query = files_query, .reads_body = true},

    {"GET", "/v1/vms/{name}/jobs", ROLE_OPERATOR, .handle = handle_job_list, .query = exec_query},
    {"POST", "/v1/vms/{name}/jobs", ROLE_OPERATOR, .handle = handle_job_start, .query = exec_query,
     .body = job_body},
    {"GET", "/v1/vms/{name}/jobs/{job}", ROLE_OPERATOR, .handle = handle_job_show,
     .query = exec_query},
    {"GET", "/v1/vms/{name}/jobs/{job}/logs", ROLE_OPERATOR, .handle = handle_job_logs,
     .query = job_logs_query, .streams = true},
    {"GET", "/v1/vms/{name}/jobs/{job}/wait", ROLE_OPERATOR, .handle = handle_job_wait,
     .query = job_wait_query},
    {"POST", "/v1/vms/{name}/jobs/{job}/kill", ROLE_OPERATOR, .handle = handle_job_kill,
     .query = exec_query, .body = job_kill_body},

    {"GET", "/v1/vms/{name}/snapshots", ROLE_READ_ONLY, .handle = handle_snapshot_list},
    {"POST", "/v1/vms/{name}/snapshots", ROLE_OPERATOR, .handle = handle_snapshot_take,
     .body = snapshot_body},
    {"GET", "/v1/vms/{name}/snapshots/{snap}", ROLE_READ_ONLY, .handle = handle_snapshot_show},
    {"DELETE", "/v1/vms/{name}/snapshots/{snap}", ROLE_OPERATOR, .handle = handle_snapshot_remove},
    {"POST", "/v1/vms/{name}/snapshots/{snap}/restore", ROLE_OPERATOR,
     .handle = handle_snapshot_restore},
    {"POST", "/v1/vms/{name}/fork", ROLE_OPERATOR, .handle = handle_vm_fork, .is_idempotent = true,
     .body = settings_fields, .checks_body = true},
    {"POST", "/v1/vms/{name}/forks", ROLE_OPERATOR, .handle = handle_vm_fork_many,
     .is_idempotent = true, .makes_many = true, .body = settings_fields, .checks_body = true},
    {"POST", "/v1/vms/{name}/clone", ROLE_OPERATOR, .handle = handle_vm_clone,
     .is_idempotent = true, .body = settings_fields, .checks_body = true},
    {"POST", "/v1/vms/{name}/verify", ROLE_OPERATOR, .handle = handle_vm_verify},
    {"GET", "/v1/vms/{name}/export", ROLE_OPERATOR, .handle = handle_vm_export,
     .query = export_query, .streams = true},
    {"POST", "/v1/import", ROLE_OPERATOR, .handle = handle_vm_import, .query = import_query,
     .reads_body = true},
    {"POST", "/v1/appliances", ROLE_OPERATOR, .handle = handle_appliance_import,
     .body = appliance_fields, .streams = true},

    {"GET", "/v1/images", ROLE_READ_ONLY, .handle = handle_image_list},
    {"POST", "/v1/images", ROLE_OPERATOR, .handle = handle_image_create,
     .body = image_request_fields, .checks_body = true, .streams = true},
    {"GET", "/v1/images/{name}", ROLE_READ_ONLY, .handle = handle_image_show},
    {"PUT", "/v1/images/{name}", ROLE_OPERATOR, .handle = handle_image_upload,
     .query = image_upload_query, .reads_body = true},
    {"DELETE", "/v1/images/{name}", ROLE_OPERATOR, .handle = handle_image_remove},
    {"GET", "/v1/images/{name}/export", ROLE_OPERATOR, .handle = handle_image_export,
     .query = image_export_query, .streams = true},

    {"POST", "/v1/vms/{name}/push", ROLE_OPERATOR, .handle = handle_vm_push, .body = vm_push_body,
     .streams = true},
    {"POST", "/v1/images/{name}/push", ROLE_OPERATOR, .handle = handle_image_push,
     .body = target_body, .streams = true},
    {"POST", "/v1/registry/inspect", ROLE_OPERATOR, .handle = handle_registry_inspect,
     .body = source_body},
    {"POST", "/v1/registry/pull", ROLE_OPERATOR, .handle = handle_registry_pull,
     .body = settings_fields, .checks_body = true, .streams = true},
    {"POST", "/v1/registry/retract", ROLE_OPERATOR, .handle = handle_registry_retract,
     .body = target_body, .streams = true},

    {"GET", "/v1/networks", ROLE_READ_ONLY, .handle = handle_network_list},
    {"POST", "/v1/networks", ROLE_OPERATOR, .handle = handle_network_create, .body = network_body},
    {"GET", "/v1/networks/{name}", ROLE_READ_ONLY, .handle = handle_network_show},
    {"DELETE", "/v1/networks/{name}", ROLE_OPERATOR, .handle = handle_network_remove},

    {"GET", "/v1/volumes", ROLE_READ_ONLY, .handle = handle_volume_list},
    {"DELETE", "/v1/volumes/{name}", ROLE_OPERATOR, .handle = handle_volume_remove},
    {0},
};
