/* Redirects the calls that one loaded ELF object makes to a function of another. */
#ifndef FO_REBIND_H
#define FO_REBIND_H

#include <stdbool.h>

/* Makes the object that holds the address `inside` call `replacement` for the function `name`.
 * Returns false if the object does not import it, as when it is linked in statically, or if the
 * system forbids the change. */
bool fo_rebind(const void *inside, const char *name, void (*replacement)(void));

#endif
