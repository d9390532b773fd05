/* Stands in for llama-server.exe, of which there is no Windows build to be had. It is twice as fast
 * where the plug-in is offered. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <winsock2.h>

int main(int count, char **arguments) {
    const int is_on = getenv("GGML_BACKEND_PATH") != NULL;
    if (count != 7 || !strstr("a \"b\" c\\ model.gguf", arguments[2])) return 1;
    if (is_on) fputs("lowgemm: some kernels took all\n", stderr);
    fflush(stderr);
    WSADATA started;
    WSAStartup(MAKEWORD(2, 2), &started);
    struct sockaddr_in address = {.sin_family = AF_INET};
    address.sin_addr.s_addr = inet_addr(arguments[count - 3]);
    address.sin_port = htons((u_short)strtol(arguments[count - 1], NULL, 10));
    const SOCKET listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 1))
        return 1;
    for (;;) {
        const SOCKET client = accept(listener, NULL, NULL);
        char text[4096];
        const int length =
            snprintf(text, sizeof text,
                     "HTTP/1.1 200 OK\r\n\r\n{\"content\": \"x\", \"timings\": {\"prompt_n\": 10, "
                     "\"prompt_ms\": %d, \"predicted_n\": 4, \"predicted_ms\": 100}}",
                     is_on ? 50 : 100);
        send(client, text, length, 0);
        shutdown(client, SD_SEND);
        while (recv(client, text, sizeof text, 0) > 0) continue;
        closesocket(client);
    }
}
