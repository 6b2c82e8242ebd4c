// Search, and filtering by person. Without this script, the page still shows every result.
const queryOne = (selector) => document.querySelector(selector);
const queryAll = (selector, parent = document) => [...parent.querySelectorAll(selector)];
const normalizeText = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").replace(/_/g, " ").toLowerCase();

const classEntries = queryAll("#people-view a").map((link) => ({
  link,
  classKey: link.hash.slice(1),
  searchText: normalizeText(link.querySelector(".name").textContent),
}));
const searchTextByClassKey = new Map(classEntries.map((entry) => [entry.classKey, entry.searchText]));
let photoEntries; // created on first use, so that the page loads faster

function createPhotoEntry(element) {
  const faces = queryAll("[data-class-key]", element);
  const classKeys = new Set(faces.map((face) => face.dataset.classKey));
  const path = normalizeText(element.querySelector(".path").textContent);
  const labels = [...classKeys].map((classKey) => searchTextByClassKey.get(classKey));
  return { element, faces, classKeys, searchText: [path, ...labels].join("\n") };
}

// Returns whether any photo remains visible.
function filterPhotos(selectedClass, matchesQuery) {
  photoEntries ??= queryAll(".photo").map(createPhotoEntry);
  for (const { element, faces, classKeys, searchText } of photoEntries) {
    element.hidden = !matchesQuery(searchText) || Boolean(selectedClass && !classKeys.has(selectedClass.classKey));
    if (element.hidden) continue;
    for (const face of faces) {
      face.classList.toggle("unselected", Boolean(selectedClass) && face.dataset.classKey !== selectedClass.classKey);
    }
    for (const details of queryAll("details", element)) details.open = Boolean(selectedClass);
  }
  for (const group of queryAll(".list-group")) group.hidden = !group.querySelector(".photo:not([hidden])");
  return photoEntries.some((entry) => !entry.element.hidden);
}

function updateView() {
  const fragment = location.hash.slice(1);
  const selectedClass = classEntries.find((entry) => entry.classKey === fragment);
  const terms = normalizeText(queryOne("[type=search]").value).split(" ");
  const matchesQuery = (searchText) => terms.every((term) => searchText.includes(term));
  const isPeopleView = fragment === "people";

  queryOne("#people-view").hidden = !isPeopleView;
  queryOne("main").hidden = isPeopleView;
  queryOne("#people-tab").classList.toggle("active", isPeopleView || Boolean(selectedClass));
  queryOne("#photos-tab").classList.toggle("active", !isPeopleView && !selectedClass);
  queryOne("#selected-person").hidden = !selectedClass;
  queryOne("#selected-person").replaceChildren(...(selectedClass ? selectedClass.link.cloneNode(true).children : []));
  for (const { link, searchText } of classEntries) link.hidden = !matchesQuery(searchText);
  queryOne("#empty-state").hidden = isPeopleView
    ? classEntries.some(({ link }) => !link.hidden)
    : filterPhotos(selectedClass, matchesQuery);
}

queryOne("[type=search]").addEventListener("input", updateView);
addEventListener("hashchange", () => {
  queryOne("[type=search]").value = "";
  updateView();
  scrollTo(0, 0);
});
queryOne("#photos-tab").classList.add("active");
if (location.hash) updateView();
