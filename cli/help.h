#ifndef LOWGEMM_CLI_HELP_H
#define LOWGEMM_CLI_HELP_H

/* The page of a command, or for NULL the list of them. NULL if there is no such command. */
const char *help_page(const char *command);

#endif
