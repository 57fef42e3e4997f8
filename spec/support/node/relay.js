// A TCP relay that resets, stalls and goes silent.
"use strict";

const net = require("node:net");

function generator(seed) {
  let state = (seed % 2147483646) + 1;
  return (count) => (state = (state * 48271) % 2147483647) % count;
}

// A silent connection takes what the client sends, and tells it nothing, not even of the end.
const faults = {
  reset: (link) => link.client.resetAndDestroy(),
  close: (link) => link.client.end(),
  silence: (link) => (link.silent = true),
  stall(link, from) {
    from.pause();
    setTimeout(() => from.resume(), 100);
  },
};

exports.relay = (options, peer) => {
  const pick = generator(Number(options.seed ?? 1));
  const links = new Set();
  const names = Object.keys(faults);
  peer.seen.faults = 0;
  peer.silence = () => links.forEach(faults.silence);

  function forward(link, from, to) {
    from.on("data", (chunk) => {
      const chosen = options.every && pick(Number(options.every)) === 0;
      const over = from === link.client && from.bytesRead > options.most ? "reset" : undefined;
      const fault = link.first ?? over ?? (chosen && names[pick(names.length)]);
      link.first = undefined;
      if (fault && !link.silent) {
        peer.seen.faults++;
        faults[fault](link, from);
      }
      if (link.silent || !link.client.writable) {
        return;
      }
      if (options.latency) {
        setTimeout(() => to.write(chunk), 1000 * options.latency);
      } else {
        to.write(chunk);
      }
    });
  }

  return net.createServer({ noDelay: true }, (client) => {
    const server = net.connect({ host: "127.0.0.1", port: options.to, noDelay: true });
    const link = { client, first: peer.seen.connections === 0 ? options.first : undefined };
    links.add(link);
    forward(link, client, server);
    forward(link, server, client);
    server.on("error", () => {}).on("close", () => link.silent || client.end());
    client.on("close", () => {
      links.delete(link);
      server.destroy();
    });
  });
};
