// Adds elements, in a page or in an SVG file. What they say is only ever text.
const elementMaker = (space) => (parent, tag, attributes = {}, text = "") => {
  const element = parent.appendChild(document.createElementNS(space, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
};
const addShape = elementMaker("http://www.w3.org/2000/svg");
const addElement = elementMaker("http://www.w3.org/1999/xhtml");
