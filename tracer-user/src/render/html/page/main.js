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
  for (const part of document.querySelectorAll(view.isOfMany ? '.of-one' : '.of-many')) part.toggleAttribute('hidden');
  showSummary(view.page);
  showFindings(view);
  showHolders(view);
  showRanks(view);
  showScope(view);
  showSites(view);
  if (view.isOfMany) {
    showHosts(view.page);
  } else {
    new Timeline(view);
    showProcesses(view);
    showHeap(view);
  }
  byId('status').hidden = true;
}

start().catch((error) => {
  byId('page').hidden = true;
  fill(byId('status'), [
    `The report cannot be shown (${error}). The file may be damaged, or the browser older than 2024.`,
  ]);
  throw error;
});
