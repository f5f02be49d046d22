// Unpacks the data and starts each part of the page.

/** @param {string} text */
function fromBase64(text) {
  const binary = atob(text);
  const octets = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) octets[index] = binary.charCodeAt(index);
  return octets;
}

/** @type {() => Promise<Page>} */
function unpack() {
  const packed = /** @type {ReadableStream} */ (new Response(fromBase64(byId('data').textContent ?? '')).body);
  // Older TypeScript does not know this class.
  const unpacker = new /** @type {any} */ (window).DecompressionStream('gzip');
  return new Response(packed.pipeThrough(unpacker)).json();
}

async function start() {
  const view = new View(await unpack());
  byId('page').hidden = false;
  showSummary(view.page);
  showFindings(view);
  showScope(view);
  new Timeline(view);
  showProcesses(view);
  showSites(view);
  showHeap(view);
  byId('status').hidden = true;
}

start().catch((error) => {
  byId('page').hidden = true;
  fill(byId('status'), [
    `The report cannot be shown (${error}). The file may be damaged, or the browser older than 2024.`,
  ]);
  throw error;
});
