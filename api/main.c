/* berthd: the service, or with --worker the process that runs one machine. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/server.h"
#include "host/service.h"
#include "vmm/worker.h"

static const char usage[] =
    "Usage: berthd [--help | --version]\n"
    "\n"
    "Runs the Berth service in the foreground, on berth.sock in the state folder: BERTH_STATE,\n"
    "or else ~/.local/state/berth. VMs keep running when it ends.\n";

static int serve(void)
{
    struct path folder;
    struct service service;
    struct server server;
    struct error error;
    json_object_seed(0); /* before there are threads */
    host_process_seal_files();
    if (!host_state_folder(&folder, &error) || !service_open(&service, folder.text, &error) ||
        !server_start(&server, &service, &error)) {
        fprintf(stderr, "berthd: %s\n", error.message);
        return strcmp(error.code, "already_running") == 0 ? BERTHD_EXIT_ALREADY_RUNNING : 1;
    }
    uv_chdir(folder.text); /* so as not to hold on to the folder that it was started in */
    fprintf(stderr, "berthd: listening on %s\n", server.socket.text);
    service_run(&service);
    if (service_owns_folder(&service))
        file_remove(server.socket.text, &error);
    _Exit(0); /* calls may be under way on other threads, so no library is cleaned up */
}

int main(int count, char **arguments)
{
    host_process_prepare();
    if (count == 1)
        return serve();
    if (count == 3 && strcmp(arguments[1], "--worker") == 0)
        return worker_main(arguments[2]);
    if (count == 2 && strcmp(arguments[1], "--version") == 0)
        return puts("berthd " BERTH_VERSION) < 0;
    if (count == 2 && (strcmp(arguments[1], "--help") == 0 || strcmp(arguments[1], "-h") == 0))
        return fputs(usage, stdout) < 0;
    fprintf(stderr, "berthd: unknown argument \"%s\"; see `berthd --help`\n", arguments[1]);
    return 2;
}
