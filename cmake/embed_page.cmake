# Joins the files of FOLDER into the page PAGE, which lacks only its data, and writes SOURCE, which holds it as text.
file(READ ${FOLDER}/page.css STYLE)
file(GLOB scripts ${FOLDER}/*.js)
foreach(script IN LISTS scripts)
  file(READ ${script} text)
  string(APPEND SCRIPTS "${text}")
endforeach()

file(READ ${FOLDER}/page.html page)
string(CONFIGURE "${page}" page @ONLY)
file(WRITE ${PAGE} "${page}")
file(WRITE ${SOURCE} "namespace kiln::cli {
const char* blank_page() { return R\"kiln(${page})kiln\"; }
}
")
