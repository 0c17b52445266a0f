// Calls a user's JavaScript for scripts.py. Each line of stdin is one job, and gets one line back.
const { createInterface } = require("node:readline");
const { pathToFileURL } = require("node:url");

const MARK = process.argv[2]; // It tells a reply from whatever the user's code prints.
const write = process.stdout.write.bind(process.stdout);
const providers = new Map();

// Inline code has a `return`, or is one line that ends in an expression.
function compiled(code) {
  const made = (body) => new Function("output", "context", body);
  if (code.includes("\n")) return made(code);
  const line = code.replace(/[;\s]+$/, "");
  const starts = [...line.matchAll(/;/g)].map((match) => match.index + 1).reverse();
  for (const start of [0, ...starts]) {
    try {
      made(`return (${line.slice(start)}\n)`);
      return made(`${line.slice(0, start)} return ${line.slice(start)}`);
    } catch {
      // No expression starts here.
    }
  }
  return made(line);
}

async function exported({ file, name }) {
  const module = await import(pathToFileURL(file));
  const main = module.default?.default ?? module.default;
  const found = name ? (module[name] ?? module.default?.[name]) : main;
  if (typeof found !== "function") throw new Error(`it exports no function ${name || "by default"}`);
  return found;
}

// A provider is a class, and is made once for each set of options.
async function provider(job) {
  const key = JSON.stringify([job.file, job.name, job.options]);
  if (!providers.has(key)) providers.set(key, new (await exported(job))(job.options));
  return (...args) => providers.get(key).callApi(...args);
}

async function outcome(job) {
  let call;
  try {
    call = job.code ? compiled(job.code) : await (job.options ? provider(job) : exported(job));
  } catch (error) {
    return { broken: `cannot load ${job.file ?? "the code"}: ${error}` };
  }
  try {
    return { value: JSON.parse(JSON.stringify((await call(...job.args)) ?? null)) };
  } catch (error) {
    // No other answer would do better. A SyntaxError here is the answer's, as from JSON.parse.
    const isScriptsFault = error instanceof ReferenceError || /MODULE_NOT_FOUND$/.test(error?.code);
    return { [isScriptsFault ? "broken" : "raised"]: String(error) };
  }
}

(async () => {
  for await (const line of createInterface({ input: process.stdin })) {
    write(`\n${MARK}${JSON.stringify(await outcome(JSON.parse(line)))}\n`);
  }
  process.exit();
})();
