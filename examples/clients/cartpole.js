// CartPole-v1 as a simulator that owns its loop, for `--env external` and `rlcore serve` alike.
// It needs Node 18.3 or later, and no package.
//
//   node cartpole.js [--url http://127.0.0.1:8000] [--poles 1] [--episodes N] [--seed N] [--patience 10]
//
// It prints each episode's return, and ends once the server has been gone for --patience seconds.
"use strict";
const http = require("node:http");
const { randomUUID } = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");
const { parseArgs } = require("node:util");

const text = { type: "string" };
const options = { url: text, poles: text, episodes: text, seed: text, patience: text };
const { values: flags } = parseArgs({ options });
const url = new URL("/act", flags.url ?? "http://127.0.0.1:8000");
const agent = new http.Agent({ keepAlive: true });
const headers = { "Content-Type": "application/json" };
if (process.env.RLCORE_TOKEN) headers.Authorization = `Bearer ${process.env.RLCORE_TOKEN}`;

function post(body) {
  return new Promise((resolve, reject) => {
    const request = http.request(url, { method: "POST", agent, headers }, (response) => {
      let answer = "";
      response.on("data", (piece) => (answer += piece)).on("error", reject);
      response.on("end", () => resolve([response.statusCode, answer]));
    });
    request.on("error", reject).end(body);
  });
}

// The answer, or null if the server no longer has the episode, as after a restart.
// A step that is sent twice counts once, so it is always safe to send it again.
let wasAnswered = false;
async function act(message) {
  for (let waited = 0; waited <= Number(flags.patience ?? 10); waited += 0.1) {
    const [status, answer] = await post(JSON.stringify(message)).catch(() => [503]);
    wasAnswered ||= status === 200;
    if (status === 200) return JSON.parse(answer);
    if (status === 409) return null;
    if (status !== 429 && status !== 503) throw new Error(`${status} ${answer}`);
    await sleep(100);
  }
  console.error(`No answer from ${url}`);
  process.exit(wasAnswered ? 0 : 1);
}

let seed = Number(flags.seed ?? Math.random() * 2 ** 32) >>> 0;
function random() {
  seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0;
  return seed / 2 ** 32;
}

// Barto, Sutton and Anderson's (1983) cart and pole, with Gymnasium's constants.
function advance([x, speed, angle, spin], action) {
  const [sin, cos] = [Math.sin(angle), Math.cos(angle)];
  const push = ((action === 1 ? 10 : -10) + 0.05 * spin ** 2 * sin) / 1.1;
  const turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - (0.1 * cos ** 2) / 1.1));
  const gain = push - (0.05 * turn * cos) / 1.1;
  return [x + 0.02 * speed, speed + 0.02 * gain, angle + 0.02 * spin, spin + 0.02 * turn];
}

async function playEpisode() {
  const episode = randomUUID();
  let observation = [0, 0, 0, 0].map(() => 0.1 * random() - 0.05);
  let answer = await act({ episode, step: 0, observation });
  for (let step = 1; answer !== null; step++) {
    observation = advance(observation, answer.action);
    const terminated = Math.abs(observation[0]) > 2.4 || Math.abs(observation[2]) > Math.PI / 15;
    const truncated = step === 500;
    answer = await act({ episode, step, observation, reward: 1, terminated, truncated });
    if (answer?.action === null) return console.log(step);
  }
}

let left = Number(flags.episodes ?? Infinity);
async function keepPlaying() {
  while (left-- > 0) await playEpisode();
}
Promise.all(Array.from({ length: Number(flags.poles ?? 1) }, keepPlaying)).then(() => agent.destroy());
