/* The handlers that api/routes.c lists. */
#pragma once

#include "api/request.h"

typedef bool route_handler(struct request *request, struct error *error);

route_handler handle_host, handle_specification;

route_handler handle_vm_list, handle_vm_create, handle_vm_show, handle_vm_change, handle_vm_remove;
route_handler handle_vm_start, handle_vm_stop, handle_vm_kill, handle_vm_pause, handle_vm_resume;
route_handler handle_vm_save, handle_vm_restore, handle_vm_wait;
route_handler handle_vm_logs, handle_vm_console, handle_vm_type, handle_vm_stats;
route_handler handle_vm_screenshot;

route_handler handle_vm_exec, handle_vm_exec_stream, handle_vm_file_get, handle_vm_file_put;
extern const struct field exec_query[], exec_body[], files_query[];

route_handler handle_image_list, handle_image_create, handle_image_show, handle_image_remove;
