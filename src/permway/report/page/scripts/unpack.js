// Runs first in a page that carries its own images, whose data are compressed to fit in an e-mail.

const packedElement = /** @type {HTMLElement} */ (document.getElementById("data"));
const packedText = atob(packedElement.textContent);
const packedBytes = new Uint8Array(packedText.length).map((_, index) => packedText.charCodeAt(index));
const unpackedStream = new Blob([packedBytes]).stream().pipeThrough(new DecompressionStream("gzip"));
packedElement.textContent = await new Response(unpackedStream).text();

export {};
