// Servers, relays and proxies on loopback, opened on demand. spec/support/node.lua describes them.
"use strict";

const http = require("node:http");
const kinds = { ...require("./servers"), ...require("./relay"), ...require("./proxies") };

const peers = new Map();

function moveAfterOne(listener, successor) {
  const { port } = listener.address();
  listener.once("connection", () => {
    listener.close();
    successor.listen(port, "127.0.0.1");
  });
}

function open(options, reply) {
  const peer = { sockets: new Set(), seen: { connections: 0 } };
  const listener = kinds[options.kind](options, peer);
  listener.on("connection", (socket) => {
    peer.seen.connections++;
    peer.sockets.add(socket);
    socket.on("error", () => {}).on("close", () => peer.sockets.delete(socket));
  });
  const address = { host: options.host ?? "127.0.0.1", port: Number(options.port ?? 0) };
  listener.listen({ ...address, backlog: 4096 }, () => {
    if (options.once) {
      moveAfterOne(listener, kinds[options.kind](options, peer));
    }
    peers.set(listener.address().port, peer);
    reply(listener.address().port);
  });
}

const control = http.createServer((request, response) => {
  const url = new URL(request.url, "http://control");
  const options = Object.fromEntries(url.searchParams);
  const reply = (value) => response.end(JSON.stringify(value));
  const peer = peers.get(Number(options.port));
  if (url.pathname === "/open") {
    open(options, reply);
  } else {
    if (url.pathname === "/silence") {
      peer.silence();
    }
    reply({ ...peer.seen, open: peer.sockets.size });
  }
});

control.listen(0, "127.0.0.1", () => console.log(control.address().port));
