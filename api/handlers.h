/* The handlers that api/routes.c lists. */
#pragma once

#include "api/http/request.h"

/* Ends with an entry that has no method. */
extern const struct route api_routes[];

typedef bool route_handler(struct request *request, struct error *error);

route_handler handle_host, handle_host_save, handle_host_selftest, handle_host_bundle,
    handle_specification, handle_events, handle_metrics;

route_handler handle_token_list, handle_token_create, handle_token_remove;
extern const struct field token_body[], vm_list_query[], image_upload_query[];

route_handler handle_vm_list, handle_vm_create, handle_vm_show, handle_vm_change, handle_vm_remove;
route_handler handle_vm_start, handle_vm_stop, handle_vm_kill, handle_vm_pause, handle_vm_resume;
route_handler handle_vm_save, handle_vm_restore, handle_vm_rename, handle_vm_wait;
route_handler handle_vm_logs, handle_vm_console, handle_vm_type, handle_vm_stats;
route_handler handle_vm_keys, handle_vm_screenshot;

/* What an export counts against a token. The compressor's buffers grow with the host's CPUs, so the
 * figure is only typical; it keeps one token to a few exports at a time. */
enum { EXPORT_MEMORY = 8 << 20 };

#define AGENT_WAIT_FIELD "wait", FIELD_DURATION, .min = 1, .max = A_WEEK, .fallback = "120"

route_handler handle_vm_exec, handle_vm_exec_stream, handle_vm_flush;
route_handler handle_vm_copy_stream, handle_vm_file_get, handle_vm_file_put;
extern const struct field exec_query[], exec_body[], files_query[];

route_handler handle_job_start, handle_job_list, handle_job_show;
route_handler handle_job_logs, handle_job_wait, handle_job_kill;
extern const struct field job_body[], job_logs_query[], job_wait_query[], job_kill_body[];

route_handler handle_snapshot_list, handle_snapshot_take, handle_snapshot_show;
route_handler handle_snapshot_restore, handle_snapshot_remove;
route_handler handle_vm_fork, handle_vm_fork_many, handle_vm_clone, handle_vm_verify,
    handle_vm_export, handle_vm_import, handle_appliance_import;
extern const struct field start_body[], snapshot_body[], import_query[], export_query[];

route_handler handle_image_list, handle_image_create, handle_image_show, handle_image_remove;
route_handler handle_image_upload, handle_image_export;
extern const struct field image_export_query[];

route_handler handle_space, handle_prune, handle_volume_list, handle_volume_remove;
extern const struct field prune_body[];

/* Fails if the stored image is private to other users. */
bool image_check_access(const struct request *request, const char *name, struct error *error);

route_handler handle_network_list, handle_network_create, handle_network_show,
    handle_network_remove;
extern const struct field network_body[];

route_handler handle_vm_push, handle_image_push, handle_registry_inspect, handle_registry_pull,
    handle_registry_retract;
extern const struct field vm_push_body[], target_body[], source_body[];

/* Fails if the caller may not use the reference's registry. */
bool registry_check_access(const struct request *request, const char *reference,
                           struct error *error);

/* For a route that reports progress to a caller that asks for it. `result` is consumed, and NULL
 * after a failure. */
void progress_begin(struct request *request);
bool progress_end(struct request *request, unsigned status, json_t *result);
