// A gateway's pages on undici and JSON.parse. Prints the first page, or CPU microseconds per page.
//
//   node node.mjs first|time picked|merged PREFIX PARTS VARIETY [IN_FLIGHT WARM_UP COUNT]

import { readFileSync } from "node:fs";
import pMap from "p-map";
import { Agent, request } from "undici";

const [job, name, prefix, ...numbers] = process.argv.slice(2);
const [parts, variety, concurrency, warmUp, count] = numbers.map(Number);

const ca = readFileSync(`${process.env.BENCH_SCRATCH}/cert.pem`);
const options = { dispatcher: new Agent({ connect: { ca } }) };
const names = Array.from({ length: parts }, (_, index) => `part${index + 1}`);
let taken = 0;

async function get() {
  const response = await request(prefix + ((taken++ % variety) + 1), options);
  if (response.statusCode !== 200) throw new Error("wrong status");
  return response.body.json();
}

const pick = ({ page, meta, items }) => ({
  page,
  count: meta.count,
  name: items[0].name,
  price: items[0].price,
  email: items[2].seller.email,
});

async function make() {
  const documents = await Promise.all(names.map(get));
  const page = {};
  documents.forEach((document, index) => {
    page[names[index]] = name === "picked" ? pick(document) : document;
  });
  return JSON.stringify(page);
}

const first = await make();

async function makeChecked() {
  if ((await make()).length < first.length * 0.7) throw new Error("wrong page");
}

async function time() {
  await pMap(Array.from({ length: warmUp }), makeChecked, { concurrency });
  const before = process.cpuUsage();
  await pMap(Array.from({ length: count }), makeChecked, { concurrency });
  const { user, system } = process.cpuUsage(before);
  return (user + system) / count;
}

process.stdout.write(job === "first" ? first : `${await time()}`, () => process.exit(0));
