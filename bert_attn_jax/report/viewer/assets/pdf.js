"use strict";
// Writes a picture as a one-page vector PDF. A page can't read the system's fonts, so text
// outside Latin-1 is drawn by the browser and goes in as a sharp stencil.

const POINTS_PER_PIXEL = 0.75;
const STENCIL_SCALE = 10;

async function pdfStream(dictionary, content) {
  const stream = new Response(content).body.pipeThrough(new CompressionStream("deflate"));
  const bytes = await new Response(stream).blob();
  const header = `<< ${dictionary} /Filter /FlateDecode /Length ${bytes.size} >>`;
  return new Blob([header, "\nstream\n", bytes, "\nendstream"]);
}

const pdfNumbers = (...numbers) => numbers.map(short).join(" ");
const pdfColour = (colour) => pdfNumbers(...channels(colour).map((value) => value / 255));

class PdfPage {
  images = [];
  opacities = new Set();

  path({ steps, fill, stroke, width, dash, opacity }) {
    const verbs = { M: "m", L: "l", C: "c", Z: "h" };
    const outline = steps.map(([verb, ...numbers]) => `${pdfNumbers(...numbers)} ${verbs[verb]}`);
    const alpha = Math.round(1000 * (opacity ?? 1));
    this.opacities.add(alpha);
    const paint = fill
      ? `${pdfColour(fill)} rg`
      : `${pdfColour(stroke)} RG ${short(width)} w [${pdfNumbers(...(dash ?? []))}] 0 d`;
    return `/A${alpha} gs ${paint} ${outline.join(" ")} ${fill ? "f" : "S"}`;
  }

  text(shape) {
    const { x, y, text, size } = shape;
    const width = textWidth(text, shape);
    const start = -width * { start: 0, middle: 0.5, end: 1 }[shape.anchor];
    // From here on the origin is the start of the baseline, and y points up.
    const turn = shape.upright ? "0 -1 -1 0" : "1 0 0 -1";
    const place = `${turn} ${pdfNumbers(x, y)} cm 1 0 0 1 ${pdfNumbers(start, -0.35 * size)} cm`;
    const prefix = `${place} ${pdfColour(shape.fill)} rg`;
    if (/[^ -~\u00a0-\u00ff]/.test(text)) return `${prefix} ${this.stencil(shape, width)}`;
    const codes = Array.from(text, (character) => character.charCodeAt(0).toString(16)).join("");
    return `${prefix} BT /${shape.bold ? "Bold" : "Plain"} ${size} Tf <${codes}> Tj ET`;
  }

  stencil(shape, length) {
    const { size } = shape;
    const width = 8 * Math.ceil(((length + size) * STENCIL_SCALE) / 8);
    const height = 2 * size * STENCIL_SCALE;
    const pen = element("canvas", { width, height }).getContext("2d");
    pen.scale(STENCIL_SCALE, STENCIL_SCALE);
    pen.font = fontOf(shape);
    pen.fillText(shape.text, size / 2, 1.4 * size);
    const { data } = pen.getImageData(0, 0, width, height);
    const bits = new Uint8Array((width * height) / 8);
    for (let i = 0; i < width * height; i++) if (data[4 * i + 3] < 128) bits[i >> 3] |= 128 >> (i & 7);
    const name = this.image(width, height, "/ImageMask true /BitsPerComponent 1", bits);
    return `${pdfNumbers(width / STENCIL_SCALE, 0, 0, 2 * size, -size / 2, -0.6 * size)} cm ${name} Do`;
  }

  cells(shape) {
    const { x, y, side, extent } = shape;
    const rgb = cellImage(shape).data.filter((_, index) => index % 4 !== 3);
    const name = this.image(side, side, "/ColorSpace /DeviceRGB /BitsPerComponent 8", rgb);
    return `${pdfNumbers(extent, 0, 0, -extent, x, y + extent)} cm ${name} Do`;
  }

  image(width, height, format, bytes) {
    const dictionary = `/Type /XObject /Subtype /Image /Width ${width} /Height ${height} ${format}`;
    return `/I${this.images.push(pdfStream(dictionary, bytes)) - 1}`;
  }
}

async function pdfFile({ width, height, parts }) {
  const page = new PdfPage();
  const scale = POINTS_PER_PIXEL;
  const content = [
    `${pdfNumbers(scale, 0, 0, -scale, 0, height * scale)} cm`,
    ...Object.values(parts).flat().map((shape) => `q ${page[shape.kind](shape)} Q`),
  ];
  const font = (name) => `<< /Type /Font /Subtype /Type1 /BaseFont /${name} /Encoding /WinAnsiEncoding >>`;
  const opacities = [...page.opacities].map((a) => `/A${a} << /CA ${a / 1000} /ca ${a / 1000} >>`);
  const images = page.images.map((_, index) => `/I${index} ${index + 5} 0 R`);
  const objects = await Promise.all([
    "<< /Type /Catalog /Pages 2 0 R >>",
    "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
    `<< /Type /Page /Parent 2 0 R /MediaBox [0 0 ${pdfNumbers(width * scale, height * scale)}]
      /Contents 4 0 R /Resources << /ExtGState << ${opacities.join(" ")} >>
      /Font << /Plain ${font("Helvetica")} /Bold ${font("Helvetica-Bold")} >>
      /XObject << ${images.join(" ")} >> >> >>`,
    pdfStream("", content.join("\n")),
    ...page.images,
  ]);
  const chunks = [new Blob(["%PDF-1.4\n"])];
  let offset = chunks[0].size;
  const table = objects.map((object, index) => {
    const entry = `${String(offset).padStart(10, "0")} 00000 n \n`;
    chunks.push(new Blob([`${index + 1} 0 obj\n`, object, "\nendobj\n"]));
    offset += chunks.at(-1).size;
    return entry;
  });
  const count = objects.length + 1;
  const trailer = `trailer\n<< /Size ${count} /Root 1 0 R >>\nstartxref\n${offset}\n%%EOF\n`;
  const ending = [`xref\n0 ${count}\n0000000000 65535 f \n`, ...table, trailer];
  return new Blob([...chunks, ...ending], { type: "application/pdf" });
}
