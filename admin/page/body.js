import { button } from "./controls.js";
import { bytes, h, replace, toolbar } from "./dom.js";

// A body is { payload, payload_encoding, payload_bytes }, and its payload may be only the start.

const bytesOf = ({ payload, payload_encoding: encoding }) =>
  (encoding === "base64" ? Uint8Array.from(atob(payload), (letter) => letter.charCodeAt(0)) : new TextEncoder().encode(payload));

// Much protobuf is valid UTF-8, and gives itself away by its control characters.
const isBinary = (body) => body.payload_encoding === "base64" || /[\0-\x08\x0b\x0c\x0e-\x1f\x7f]/.test(body.payload);

const hex = (data) => Array.from(data, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

function dump(data) {
  const lines = [];
  for (let at = 0; at < data.length; at += 16) {
    const row = data.subarray(at, at + 16);
    const letters = Array.from(row, (byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : ".")).join("");
    lines.push(`${at.toString(16).padStart(6, "0")}  ${hex(row).padEnd(47)}  ${letters}`);
  }
  return lines.join("\n");
}

export const preview = (body) => [
  h("code", {}, isBinary(body) ? hex(bytesOf(body).subarray(0, 40)) : body.payload.slice(0, 120)),
  h("small", {}, bytes(body.payload_bytes)),
];

// bodyView shows a body as text or in hex. save, if it is given, downloads the whole of it.
export function bodyView(body, save) {
  const [data, element] = [bytesOf(body), h("div")];
  const show = (inHex) => replace(element,
    h("pre", { tabindex: 0, class: inHex && "hex" }, inHex ? dump(data) : new TextDecoder().decode(data)),
    toolbar(
      h("span", { class: "hint" }, data.length < body.payload_bytes && `The first ${bytes(data.length)} of ${bytes(body.payload_bytes)}.`),
      button(inHex ? "Show as text" : "Show in hex", () => show(!inHex), { "data-key": "form" }),
      save && button("Download", save)));
  show(isBinary(body));
  return element;
}
