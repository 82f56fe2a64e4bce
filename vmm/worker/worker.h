/* The process that runs one machine, and the calls that the daemon makes to it.
 *
 * Each call is a connection of its own to the worker's socket: a request, a reply, and for some
 * calls a stream. So calls may come from any thread, and a new daemon needs only the socket's
 * path. Requests and replies are JSON objects behind a 32-bit little-endian length.
 *
 *   status         -> status
 *   start          {config}, files -> status; boots, or continues config.saved
 *   prepare        {network, disks, list_size} -> status, then takes a list of code. It makes the
 *                  worker a spare, which waits for start until this connection ends.
 *   list_code      one empty file -> status; writes such a list into it, if the engine has one
 *   pause          {transient} -> status; a transient pause has the reason "saved"
 *   resume         -> status
 *   power_button   -> status
 *   snapshot       {state, memory, parent, overlays, live, suspend}, files -> status with
 *                  `pause_us`, the longest that the guest stood still. See struct machine_snapshot.
 *                  Other calls are served meanwhile, and statuses have `snapshot`: {done, total} in
 *                  bytes. A later snapshot or restack cancels it, as does a stop or reboot.
 *   restack        {config}, files -> status; reopens the disks after a merge, and closes their
 *                  former files. It takes only their layers, which must show the same contents.
 *   screenshot     one empty file -> status; writes the screen into it as a PNG image
 *   read_screen    -> {text}, without that member unless the VGA is in a text mode
 *   keys           {text, literal} or {cancel} or {} -> {waiting}: strokes yet to be typed
 *   stats          -> {counters: {NAME: N}}
 *   lend_gpu_memory -> {}, then a second message, with files: a config with only gpu.borrowed. It
 *                  is for a worker whose status has `gpu_share_key`, which is never on Windows.
 *   watch          -> status, then a stream: one line of JSON, a status, for each change.
 *                  It ends when the worker does.
 *   console        -> {}, then a stream of bytes to and from the serial port
 *   agent          {own} -> status, then a stream to the guest's agent (common/agent_protocol.h),
 *                  which ends before AGENT_READY if none answers. With `own` it is the daemon's own
 *                  connection, and does not keep the VM from being idle.
 *   relink         {config}, files -> status; takes only config.links. The status's `ports` are
 *                  the host's port of each forward.
 *   members        {address, names: [{name, address}]} -> {linked: [address]}; the names on the
 *                  network on which the guest has that address. If it is on none, the reply is {}.
 *   link           {address, peer}, one socket -> {}; its other end goes to that peer's worker
 *   idle           -> {idle_ms}: since the guest last had a network client, a command or a console
 *   doze           {idle_ms} -> {}, then a second message with the socket of each forward. It fails
 *                  unless the guest has been idle for so long. It pauses as for a save, and
 *                  leaves new clients waiting on those sockets until it is resumed.
 *   tether         -> status; the worker ends at once when this connection does
 *   gpus           -> {gpus, gpu_problem}, in place of start: the cards that a guest could get
 *   describe       -> {confinement, hypervisor}, in place of start: see host/facts.h
 *   quit           {hurry} -> status; stops the machine at once and releases its files before
 *                  replying. In a hurry, it may leave saved memory mapped until the process ends.
 *
 * A status is {protocol, state, pid, engine, reboots, memory_layers, verifying, reason, detail,
 * refusals}; the last has the `count` of all that have been listed, and the `latest` of them.
 * The state is "empty" before start, then "running", "paused" or "stopped". Reasons for "paused"
 * are "requested", "saved", "host_failure" and "state_damaged"; for "stopped" they are "power_off",
 * "reboot", "panic", "triple_fault", "killed" and "failed". After a restore, `verifying` is true
 * until the saved memory has been checked. A stopped worker frees its machine and waits for quit,
 * so that the reason outlasts a daemon. One that is still empty after 30 s, or whose start failed,
 * ends by itself. */
#pragma once

#include "vmm/config.h"

/* The version that a worker announces as `protocol` in its status; one that announces none has
 * version 1. Raise it with each new call or setting. A worker outlives its daemon, so it is the
 * daemon that has to cope with every earlier version. */
enum { WORKER_PROTOCOL = 9 };

/* The folder beside its socket in which a worker's GPU driver keeps compiled shaders. */
#define WORKER_SHADER_CACHE "shader-cache"

/* The whole life of a worker process; returns its exit code. Once it listens at `socket_path` it
 * writes one line to its standard output, "ready" or why not, and nothing more after that.
 * It confines itself (host/confine.h), and its status lists the measures as `confinement`. Its
 * standard input takes the dump of a crash (host/crash.h). */
int worker_main(const char *socket_path, bool has_gpu);

/* Calls block, up to the limits in timeout.h. `arguments` is consumed; it and `files` may be NULL.
 * They return the reply, or NULL with the worker's own error or one of these:
 * - ERR_WORKER_GONE: nothing listens at the socket. Only this proves that the worker is dead.
 * - ERR_WORKER_UNREACHABLE: any other failure to get a reply. The worker may be alive, and may yet
 *   finish a call that it had begun. */
json_t *worker_call(const char *socket_path, const char *call, json_t *arguments,
                    const struct host_files *files, struct error *error);

/* As worker_call(), and the connection goes on as `*stream`, ready for uv_pipe_open(). */
json_t *worker_open_stream(const char *socket_path, const char *call, json_t *arguments,
                           const struct host_files *files, uv_file *stream, struct error *error);

/* The worker keeps copies of the files: close yours afterwards. */
json_t *worker_start(const char *socket_path, const struct machine_config *config,
                     struct error *error);

/* Makes a new worker a spare. Returns a connection, or -1. The spare exits if that is closed before
 * it has been given a machine. */
uv_file worker_prepare(const char *socket_path, bool has_network, unsigned disk_count,
                       const void *list, size_t list_size, struct error *error);

/* Gives the worker's disks the layers in `config`, and sends nothing else of it. */
json_t *worker_reopen_disks(const char *socket_path, const struct machine_config *config,
                            struct error *error);

/* Replaces the worker's published ports, outward rules, named networks and shares. */
json_t *worker_set_backends(const char *socket_path, const struct machine_backends *backends,
                            struct error *error);

/* See the call "doze". The caller closes the files. */
bool worker_doze(const char *socket_path, uint64_t idle_ms, struct host_files *listeners,
                 struct error *error);

/* Adds the worker's shared GPU memory to `shares`, skipping what is there already. The caller
 * closes the files. */
bool worker_borrow_gpu_memory(const char *socket_path, struct gpu_shares *shares,
                              struct error *error);

/* The files are synced when it returns. vmm/saved.h tells which layers the new state needs. */
json_t *worker_snapshot(const char *socket_path, const struct machine_snapshot *snapshot,
                        struct error *error);
