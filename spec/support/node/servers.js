// Node's own servers, with default settings but for those asked for.
"use strict";

const fs = require("node:fs");
const http = require("node:http");
const http2 = require("node:http2");

function credentials(options) {
  const read = (name) => fs.readFileSync(`${process.argv[2]}/${name}`);
  const name = options.name ?? "server";
  const mutual = Boolean(options.mutual);
  return {
    cert: read(`${name}.pem`),
    key: read(`${name}.key`),
    ca: read("ca.pem"),
    requestCert: mutual,
    rejectUnauthorized: mutual,
  };
}

// On HTTP/2, destroying with an error resets the stream with INTERNAL_ERROR, and without one with
// NO_ERROR.
function cut(response, how) {
  (response.stream ?? response).destroy(how === "quietly" ? undefined : new Error("cut"));
}

function answer(query, received, response) {
  const size = Number(query.get("size") ?? 0);
  const word = `${query.get("id")}:${received};`;
  const body = Buffer.alloc(Math.max(size, word.length), word);
  response.stream?.on("error", () => {});
  if (!query.has("unsized")) {
    response.setHeader("Content-Length", body.length);
  }
  if (query.has("cut")) {
    response.write(body.subarray(0, body.length >> 1), () => cut(response, query.get("cut")));
  } else {
    response.write(body);
    response.end();
  }
}

function handler(seen) {
  let runs = new Uint8Array(1024);
  Object.assign(seen, { requests: 0, posts: 0, twice: 0 });
  function run(id) {
    if (id >= runs.length) {
      const longer = new Uint8Array(2 * id);
      longer.set(runs);
      runs = longer;
    }
    seen.posts++;
    seen.twice += runs[id]++ > 0;
  }
  return (request, response) => {
    const [path, text] = request.url.split("?");
    const query = new URLSearchParams(text);
    if (path === "/tally") {
      const ran = (query.get("ids").match(/\d+/g) ?? []).filter((id) => runs[id]).length;
      return response.end(`${seen.posts} ${seen.twice} ${ran}`);
    }
    seen.requests++;
    seen.headers = request.headers;
    if (request.method === "POST") {
      run(Number(query.get("id")));
    }
    let received = 0;
    request.on("error", () => {}).on("data", (chunk) => (received += chunk.length));
    request.on("end", () => {
      if (query.has("delay")) {
        setTimeout(answer, 1000 * query.get("delay"), query, received, response);
      } else {
        answer(query, received, response);
      }
    });
  };
}

exports.credentials = credentials;

exports.https = (options, { seen }) => {
  const settings = options.streams ? { maxConcurrentStreams: Number(options.streams) } : {};
  const setup = { ...credentials(options), allowHTTP1: true, settings };
  seen.resumed = 0;
  return http2.createSecureServer(setup, handler(seen)).on("secureConnection", (socket) => {
    seen.resumed += socket.isSessionReused();
    seen.server_name = socket.servername;
    seen.client = socket.getPeerCertificate().subject?.CN;
  });
};

exports.h2c = (options, { seen }) => http2.createServer(handler(seen));

exports.http = (options, { seen }) => http.createServer(handler(seen));
