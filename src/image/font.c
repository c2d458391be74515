// The built-in font for labels and charts. This file is C because #embed is standard there.
const unsigned char nightjar_font[] = {
#embed NIGHTJAR_FONT_FILE
};
