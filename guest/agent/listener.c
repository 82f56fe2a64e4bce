/* Takes the host's connections, and starts a process for each. */
#include "guest/agent/agent.h"

#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

/* The agent may start before udev has loaded the vsock driver. */
static void driver_load(void)
{
    char *arguments[] = {"modprobe", "vmw_vsock_virtio_transport", NULL};
    pid_t pid;
    if (access("/sys/module/vmw_vsock_virtio_transport", F_OK) &&
        !posix_spawnp(&pid, arguments[0], NULL, NULL, arguments, environ))
        waitpid(pid, NULL, 0);
}

static int vsock_open(void)
{
    return socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

static int listener_open(void)
{
    struct sockaddr_vm address = {
        .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY, .svm_port = AGENT_PORT};
    int listener = vsock_open();
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) ||
        listen(listener, SOMAXCONN))
        return -1;
    return listener;
}

/* The host refuses this call, but learns from it that the agent is up, and calls back. */
static void host_notify(void)
{
    struct sockaddr_vm address = {
        .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_HOST, .svm_port = AGENT_PORT};
    int stream = vsock_open();
    (void)connect(stream, (struct sockaddr *)&address, sizeof address);
    close(stream);
}

static void stream_serve(struct setup *setup, int listener, int stream, struct frame *frame)
{
    /* Greetings are handled here, one at a time, so that no command overtakes a mount. */
    if (setup_greet(setup, stream, frame) && fork() == 0) {
        close(listener); /* or the next agent could not listen while this command runs */
        session_run(stream, frame);
        _exit(0);
    }
}

int listener_serve(void)
{
    static struct setup setup;
    static struct frame frame;
    driver_load();
    int listener = listener_open();
    if (listener < 0) {
        perror("berth-agent: cannot listen on vsock");
        return 1;
    }
    (void)signal(SIGCHLD, SIG_IGN);
    host_notify();
    for (;;) {
        network_keep(&setup.addresses, listener);
        struct sockaddr_vm peer = {0};
        socklen_t size = sizeof peer;
        int stream = accept4(listener, (struct sockaddr *)&peer, &size, SOCK_CLOEXEC);
        if (stream < 0) {
            usleep(10000); /* out of descriptors or memory, which may pass */
            continue;
        }
        /* Any user of the guest can reach this port over vsock's loopback. */
        if (peer.svm_cid == VMADDR_CID_HOST)
            stream_serve(&setup, listener, stream, &frame);
        close(stream);
    }
}
