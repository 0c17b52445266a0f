// What the pages' scripts share.

async function ask(path, options) {
  const reply = await fetch(new URL(path, location.origin), options);
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.detail);
  return body;
}

const say = (text) => byId("message").replaceChildren(visible(text));
