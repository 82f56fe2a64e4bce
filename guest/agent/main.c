/* berth-agent: runs the host's commands inside the guest. */
#include "guest/agent/agent.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "guest/agent/container.h"
#include "guest/agent/copy.h"

int main(int argc, char **argv)
{
    static struct frame frame;
    if (getpid() == 1)
        init_run(argc > 1 && !strcmp(argv[1], CONTAINER_UNPACK_ARGUMENT));
    if (argc == 1)
        return listener_serve();
    if (argc == 2 && !strcmp(argv[1], "--session")) {
        session_run(STDIN_FILENO, &frame);
        return 0;
    }
    if (argc == 2 && !strcmp(argv[1], "--copy"))
        return copy_serve();
    (void)fputs("usage: berth-agent            serve the host over vsock\n"
                "       berth-agent --session  serve one request on the socket that is stdin\n"
                "       berth-agent --copy     serve one copy on stdin and stdout\n",
                stderr);
    return 2;
}
