// Keep-alive GETs on Node with p-map. Prints CPU microseconds per request.
//
//   node node.mjs fetch|undici BASE_URL IN_FLIGHT WARM_UP COUNT

import pMap from "p-map";

const BODY_PADDING = 100;

const [client, base, ...numbers] = process.argv.slice(2);
const [concurrency, warmUp, count] = numbers.map(Number);

function check(url, status, body) {
  if (status !== 200 || body.length !== url.length + BODY_PADDING || !body.startsWith(url)) {
    throw new Error(`wrong response for ${url}`);
  }
}

async function viaFetch(url) {
  const response = await fetch(url);
  check(url, response.status, await response.text());
}

// Importing undici replaces the dispatcher of Node's own fetch, so it is loaded only when asked for.
const { request } = client === "undici" ? await import("undici") : {};

async function viaUndici(url) {
  const response = await request(url);
  check(url, response.statusCode, await response.body.text());
}

const get = request ? viaUndici : viaFetch;
const makeUrls = (length) => Array.from({ length }, (_, index) => `${base}/item/${index + 1}`);

await pMap(makeUrls(warmUp), get, { concurrency });
const urls = makeUrls(count);
const before = process.cpuUsage();
await pMap(urls, get, { concurrency });
const { user, system } = process.cpuUsage(before);
console.log((user + system) / count);
process.exit(0);
