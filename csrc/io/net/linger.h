/* Closes a TLS connection without losing what was sent. A server sends session tickets after the
 * handshake, which a client that only sends never reads. The kernel resets a connection that is
 * closed with bytes unread, or gets some afterwards, and drops all that it has yet to deliver. */
#ifndef FO_LINGER_H
#define FO_LINGER_H

#include "io/net/tls.h"
#include "io/poller.h"

/* Announces the end. If data is at risk it takes the session and the connection, zeroes both, and
 * closes them as soon as that is safe. */
void fo_linger(fo_engine *engine, fo_tls_session **session, fo_poller **connection);

#endif
