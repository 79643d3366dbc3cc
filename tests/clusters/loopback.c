/* Preloaded into servers that have no setting for their address: "any" becomes 127.0.0.1. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, const struct sockaddr *address, socklen_t size) {
    struct sockaddr_in internet;
    if (address->sa_family == AF_INET) {
        internet = *(const struct sockaddr_in *)address;
        if (internet.sin_addr.s_addr == INADDR_ANY)
            internet.sin_addr.s_addr = inet_addr("127.0.0.1");
        address = (const struct sockaddr *)&internet;
    }
    return syscall(SYS_bind, socket, address, size);
}

/* Jobs inherit the server's environment. */
static void __attribute__((constructor)) spare_children(void) { unsetenv("LD_PRELOAD"); }
