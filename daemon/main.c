/* berthd: the service, or with --worker the process that runs one machine. */
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/describe.h"
#include "api/server.h"
#include "common/version.h"
#include "daemon/reconcile.h"
#include "daemon/service/configuration.h"
#include "daemon/shutdown.h"
#include "daemon/sleep.h"
#include "daemon/standalone.h"
#include "host/confine.h"
#include "host/libraries.h"
#include "host/manager.h"
#include "host/process.h"
#include "host/spawn.h"
#include "host/state_folder.h"
#include "vmm/worker/worker.h"

static const char usage[] =
    "Usage: berthd [--config FILE] [--SETTING VALUE]... | --help | --version\n"
    "\n"
    "Runs the Berth service in the foreground, on berth.sock in the state folder: BERTH_STATE,\n"
    "or else ~/.local/state/berth. VMs keep running when it ends.\n"
    "\n"
    "Settings come from FILE, or berthd.conf in the state folder, as lines of SETTING = VALUE.\n"
    "Flags override them. Defaults are in brackets.\n"
    "\n"
    "  --listen ADDRESS        also serve HTTPS, with tokens, on HOST[:PORT] or :PORT (port 7443)\n"
    "  --tls-certificate FILE  the certificate chain, in PEM (one that berthd makes)\n"
    "  --tls-key FILE          its key, in PEM (in the same file)\n"
    "  --idle-timeout TIME     hang up on a remote client that is silent for this long (60s)\n"
    "  --upload-limit SIZE     the largest upload (1T)\n"
    "  --memory-limit SIZE     for all running and paused VMs together (the host's memory)\n"
    "  --warm-limit SIZE       for the booted machines that `berth run` starts from (4G)\n"
    "  --blob-limit SIZE       for the files of VMs and images that registries have (64G)\n"
    "  --log-size SIZE         start a new log past this, and keep three old ones (8M)\n"
    "  --relax-confinement X   on Windows, spare VMs' processes desktop, token or both (none)\n";

static void service_save(void *service)
{
    struct error logged;
    vms_save_all(service, &logged);
}

static void manager_stop(void *service)
{
    service_stop(service);
}

typedef __typeof__(service_open) service_opener;

static bool parts_open(service_opener *open_service, char **flags, struct service *service,
                       struct server *server, struct error *error)
{
    setlocale(LC_CTYPE, "C.UTF-8"); /* libarchive gives the names in a zip file in this encoding */
    struct path folder;
    json_object_seed(0); /* before there are threads */
    host_process_seal_files();
    if (!host_libraries_load(error) || !host_state_folder(&folder, error))
        return false;
    json_t *configuration = configuration_read(folder.text, flags, error);
    if (!configuration || !open_service(service, folder.text, configuration, error))
        return false;
    if (!reconciler_open(service, error) || !server_start(server, service, error))
        return false;
    /* So as not to hold on to the folder that it was started in. Not the state folder: Windows
     * starts no program from one whose path is long. */
    uv_chdir("/");
    return true;
}

static int failure_report(const struct error *error)
{
    bool is_usage = error->code == ERR_USAGE;
    fprintf(stderr, "berthd: %s%s\n", error->message, is_usage ? "; see `berthd --help`" : "");
    if (is_usage)
        return 2;
    return error->code == ERR_ALREADY_RUNNING ? BERTHD_EXIT_ALREADY_RUNNING : 1;
}

static int serve(char **flags)
{
    struct service service;
    struct server server;
    struct error error;
    if (!parts_open(service_open, flags, &service, &server, &error))
        return failure_report(&error);
    fprintf(stderr, "berthd: listening on %s\n", server.local_address.text);
    if (*server.url)
        fprintf(stderr, "berthd: listening on %s, with the pin %s\n", server.url, server.pin.text);
    host_manager_report_ready(&(struct host_manager_calls){&service, service_save, manager_stop});
    vms_follow_sleep(&service);
    service_detach(&service, vms_start_due, &service);
    service_run(&service);
    if (service_owns_folder(&service)) {
        reconciler_close();
        file_remove(server.socket.text, &error);
    }
    host_manager_report_end(0);
    _Exit(0); /* calls may be under way on other threads, so no library is cleaned up */
}

static int serve_standalone(char **flags)
{
    struct service service;
    struct server server;
    struct error error;
    if (!parts_open(standalone_open, flags, &service, &server, &error) ||
        !standalone_follow_input(&service, &error))
        return failure_report(&error);
    service_run(&service);
    standalone_close(&service);
    _Exit(0);
}

int main(int count, char **arguments)
{
    host_process_prepare();
    if (count >= 3 && strcmp(arguments[1], "--worker") == 0)
        return worker_main(arguments[2], count > 3 && strcmp(arguments[3], WORKER_GPU_FLAG) == 0);
    if (count == 2 && strcmp(arguments[1], HOST_FILE_PROXY_ROLE) == 0)
        return host_file_proxy_main();
    if (count >= 2 && strcmp(arguments[1], HOST_MANAGER_ROLE) == 0)
        return host_manager_main(arguments + 2, serve);
    if (count == 2 && strcmp(arguments[1], BERTHD_STANDALONE_ROLE) == 0)
        return serve_standalone(arguments + 2);
    if (count == 2 && strcmp(arguments[1], API_DESCRIBE_ROLE) == 0)
        return api_describe_main();
    if (count == 2 && strcmp(arguments[1], "--version") == 0)
        return puts("berthd " BERTH_VERSION) < 0;
    if (count == 2 && (strcmp(arguments[1], "--help") == 0 || strcmp(arguments[1], "-h") == 0))
        return fputs(usage, stdout) < 0;
    return serve(arguments + 1);
}
