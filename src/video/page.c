/* The HTML page that -web serves. */
const char nightjar_page[] = {
#embed "page.html"
    , 0};
