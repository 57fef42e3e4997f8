// Forward proxies, which reach only ports of 127.0.0.1.
"use strict";

const http = require("node:http");
const https = require("node:https");
const net = require("node:net");
const { credentials } = require("./servers");

function tunnel(client, port, greeting) {
  const server = net.connect(port, "127.0.0.1", () => {
    client.write(greeting);
    client.pipe(server).pipe(client);
  });
  server.on("error", () => client.destroy());
  client.on("error", () => {}).on("close", () => server.destroy());
}

// It answers a plain request by itself.
exports.proxy = (options, { seen }) => {
  const server = options.secure ? https.createServer(credentials(options)) : http.createServer();
  const note = (request) => Object.assign(seen, { target: request.url, headers: request.headers });
  server.on("request", (request, response) => note(request) && response.end("proxied"));
  return server.on("connect", (request, client) => {
    note(request);
    if (options.status) {
      client.end(`HTTP/1.1 ${options.status} No\r\nContent-Length: 0\r\n\r\n`);
    } else {
      tunnel(client, request.url.split(":").at(-1), "HTTP/1.1 200 OK\r\n\r\n");
    }
  });
};

exports.socks = (options, { seen }) =>
  net.createServer((client) => {
    client.once("data", () => {
      client.write(Buffer.from([5, 0]));
      client.once("data", (ask) => {
        const named = ask[3] === 3;
        seen.target = named ? ask.toString("ascii", 5, 5 + ask[4]) : ask.subarray(4, 8).join(".");
        const granted = Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
        tunnel(client, ask.readUInt16BE(ask.length - 2), granted);
      });
    });
  });
